"""`moorage maintain`."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

import click

from moorage.cli.exits import REFUSED, give_up
from moorage.cli.remote import Remote, ids_of, remote_command
from moorage.formats.words import counted, inert

if TYPE_CHECKING:
    from moorage.maintenance.journal import Job

SHOWN_WAVES = 100
STAGES = {
    "due": "is open again, and not done",
    "held": "has not begun",
    "draining": "is draining",
    "running": "is empty; running the command",
    "waiting": "is waiting for its agent",
    "done": "is done",
    "failed": "failed",
}


@remote_command
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@click.option(
    "-n", "--node", "names", multiple=True, shell_complete=ids_of("nodes"), help="Repeat for more."
)
@click.option("-l", "--label", metavar="KEY[=VALUE]", help="Every node with this label.")
@click.option("--all", "everything", is_flag=True, help="Every node of the pool.")
@click.option("--except", "excepted", multiple=True, metavar="NODE", help="Leave this one out.")
@click.option("--at-once", type=click.IntRange(1), help="The most nodes at a time.")
@click.option("--dry-run", is_flag=True, help="Show the order, and change nothing.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=3600,
    metavar="SECONDS",
    help="For each drain, command and wait for an agent (3600).",
)
@click.option(
    "--settle",
    type=click.FloatRange(min=0),
    default=20,
    metavar="SECONDS",
    help="How long an agent must be heard before its node is reopened (20).",
)
@click.option("--resume", is_flag=True, help="Go on with an unfinished run, with this command.")
@click.option("--restart", is_flag=True, help="Begin anew, although a run is unfinished.")
@click.option("--state", type=click.Path(dir_okay=False, path_type=Path), help="The progress file.")
def maintain(
    remote: Remote, command: tuple[str, ...], names: tuple[str, ...], label: str | None,
    excepted: tuple[str, ...], everything: bool, at_once: int | None, dry_run: bool,
    timeout: float, settle: float, resume: bool, restart: bool, state: Path | None,
) -> None:  # fmt: skip
    """Drain nodes a few at a time, run a command for each, and reopen them.

    The node's name is the command's last argument, or takes the place of {}. No shell is used. It
    stops at the first failure. Run it again to go on from there.

    \b
    Examples:
      moorage maintain --label rack=r1 --dry-run
      moorage maintain --all -- ./patch-and-reboot
      moorage maintain -n oak -n ash -- ssh {} sudo apt-get -y upgrade
    """
    from moorage.maintenance.journal import Job, Journal, JournalError, taken_up
    from moorage.maintenance.rollout import Failed, Patience, Rollout

    if [bool(names), label is not None, everything].count(True) != 1:
        raise click.UsageError("Choose the nodes with one of --node, --label and --all.")
    if resume and restart:
        raise click.UsageError("Give --resume or --restart, not both.")
    if command or not dry_run:
        _check_command(command)
    known = [each["id"] for each in remote.client.items("nodes")]
    nodes = [*dict.fromkeys(names)] or known
    if label is not None:
        nodes = [each["id"] for each in remote.client.items("nodes", label=label)]
    if unknown := set(excepted).difference(known):
        give_up(f"The pool has no node {min(unknown)!r}.", REFUSED)
    if not set(nodes) - set(excepted):
        give_up("No node matches.", REFUSED)
    if odd := [name for name in nodes if name.startswith("-")]:
        give_up(f"The command would take the name {odd[0]!r} for an option.", REFUSED)
    selection = sorted(nodes) if names else [f"--label={label}" if label else "--all"]
    job = Job(selection, [*command], dict.fromkeys(nodes, "due"))
    try:
        journal = Journal(state or _usual_file(remote))
    except (JournalError, OSError) as error:
        give_up(str(error))
    rollout = None
    try:
        earlier = journal.load()
        job = taken_up(earlier, job, resume or (dry_run and not command), restart)
        gone = earlier.stages.keys() - known if earlier and job is earlier else set()
        begun = earlier.begun if earlier else []
        job.stages = {n: stage for n, stage in job.stages.items() if n not in {*gone, *excepted}}
        for name in (each for each in begun if each in known and each not in job.stages):
            click.echo(inert(f"An earlier run left {name} cordoned, and it stays so."), err=True)
        if dry_run:
            return _show_plan(remote, job, at_once)
        with _display(remote, job) as report:
            rollout = Rollout(remote.client, journal, job, Patience(timeout, settle), report)
            failures = rollout.run(at_once)
    except (JournalError, Failed, OSError) as error:
        give_up(str(error))
    finally:
        journal.close(has_orphans=bool(rollout and rollout.has_children))
    done = sum(stage == "done" for stage in job.stages.values())
    said = f"{done:,} of {counted(len(job.stages), 'node')} done."
    if failures:
        give_up(f"{said} Mend what failed, and run this again to go on.", REFUSED)
    return click.echo(said, err=remote.as_json)


def _check_command(command: tuple[str, ...]) -> None:
    from moorage.maintenance.rollout import PLACEHOLDER

    if not command:
        raise click.UsageError("Give the command to run for each node, after --.")
    if shutil.which(command[0]) is None:
        raise click.UsageError(f"There is no program {inert(command[0])!r}; name nodes with -n.")
    if any(PLACEHOLDER in word and word != PLACEHOLDER for word in command):
        raise click.UsageError("{} must be an argument by itself; or read $MOORAGE_NODE.")


def _show_plan(remote: Remote, job: Job, at_once: int | None) -> None:
    left = [name for name, stage in job.stages.items() if stage != "done"]
    plan = remote.client.plan_maintenance(left, at_once, SHOWN_WAVES)
    lines = []
    for number, wave in enumerate(plan["waves"], 1):
        notes = [counted(wave["moves"], "move")]
        notes += ["room for its work is not certain"] * (not wave["is_sure"])
        notes += ["no headroom meanwhile"] * (not wave["keeps_headroom"])
        lines.append(f"{number}. {', '.join(wave['nodes'])} ({'; '.join(notes)})")
    if left and not lines:
        lines.append("An import is under way; the waves can be planned once it has ended.")
    elif rest := len(left) - sum(len(wave["nodes"]) for wave in plan["waves"]):
        lines.append(f"And {counted(rest, 'more node')}.")
    lines += (f"{name} would fail: {cause}" for name, cause in plan["obstacles"].items())
    if remote.as_json:
        remote.show(plan, "sentence")
    else:
        click.echo("\n".join(map(inert, lines)))
    sys.exit(REFUSED if plan["obstacles"] else 0)


@contextmanager
def _display(remote: Remote, job: Job) -> Iterator[Callable[[str, str, str], None]]:
    """A line for each step, and on a terminal a bar below them."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from moorage.cli.terminal import plain_console

    columns = BarColumn(30), MofNCompleteColumn(), TimeElapsedColumn()
    is_drawn = sys.stdout.isatty() and not remote.as_json
    console = plain_console(stderr=False)
    with Progress(*columns, console=console, transient=True, disable=not is_drawn) as progress:
        bar = progress.add_task("", total=len(job.stages))

        def report(node: str, stage: str, detail: str) -> None:
            done = sum(each == "done" for each in job.stages.values())
            progress.update(bar, completed=done)
            if remote.as_json:
                remote.show({"node": node, "stage": stage, "detail": detail or None}, "sentence")
            else:
                line = f"[{done}/{len(job.stages)}] {node} {STAGES[stage]}"
                print(inert(f"{line}: {detail}" if detail else line), flush=True)

        yield report


def _usual_file(remote: Remote) -> Path:
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    where = repr((click.get_current_context().params["url"].rstrip("/"), remote.client.pool))
    return home / "moorage" / f"maintain-{blake2b(where.encode(), digest_size=8).hexdigest()}.json"
