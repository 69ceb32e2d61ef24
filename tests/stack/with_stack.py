"""The body of `scripts/with-stack`."""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from aiokafka.errors import KafkaError

from tests.stack.kafka import STEADY_HEAP, Kafka
from tests.stack.process import STOP_SECONDS, StackError
from tests.stack.redis import Redis
from tests.stack.services import EVERY_SERVICE, Stack

USAGE = """\
usage: scripts/with-stack COMMAND [ARGUMENT...]

Starts Kafka, Redis and each Moorage service on free loopback ports, runs COMMAND, and then stops
them and deletes their data. If one of them dies, the end of its log is printed. The logs are kept,
in a temporary folder whose name is printed. COMMAND has the project's environment on its PATH, and
gets

  MOORAGE_URL         the URL of the HTTP API and the console
  MOORAGE_TOKEN       an admin's token for them
  MOORAGE_KAFKA       the broker's address
  MOORAGE_REDIS       the URL of Redis
  MOORAGE_STACK_LOGS  a folder with each process's log

The exit status is COMMAND's, or 125 if the stack did not start, or 127 if there is no COMMAND."""
NO_STACK, NO_COMMAND = 125, 127
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


def main(command: list[str]) -> int:
    if command[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    if not command:
        print(USAGE, file=sys.stderr)
        return NO_COMMAND
    if not shutil.which(command[0]):
        _say(f"{command[0]}: not found, or not a program")
        return NO_COMMAND
    # The probe's retries on a new topic are routine, and a real failure is raised.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    for number in STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with contextlib.ExitStack() as cleanup:
        try:
            return _run(command, _start_stack(cleanup))
        except (StackError, KafkaError, OSError) as error:
            _say(str(error))
            return NO_STACK
        finally:
            _ignore_stop_signals()


def _start_stack(cleanup: contextlib.ExitStack) -> Stack:
    folder = Path(tempfile.mkdtemp(prefix="moorage-stack-"))
    cleanup.callback(_keep_only_logs, folder)
    redis, kafka = Redis(folder), Kafka(folder, heap=STEADY_HEAP)
    for server in (redis, kafka):
        cleanup.callback(server.kill)  # its data is about to be deleted
        server.start()
    stack = cleanup.enter_context(Stack(kafka, redis, folder))
    stack.start(EVERY_SERVICE)
    stack.environment["MOORAGE_TOKEN"] = os.environ.get("MOORAGE_TOKEN") or secrets.token_hex(16)
    url = stack.start_web()
    _say(f"ready: {url}, Kafka at {kafka.address}, Redis at {redis.url}, logs in {folder}")
    return stack


def _keep_only_logs(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.suffix != ".log":
            path.unlink()
    _say(f"stopped; the logs are kept in {folder}")


def _run(command: list[str], stack: Stack) -> int:
    environment = os.environ | stack.environment | {"MOORAGE_STACK_LOGS": str(stack.folder)}
    child = subprocess.Popen(command, env=environment)
    try:
        if _has_terminal():
            # Ctrl-C reaches the command too, and a shell or a REPL does not end on it.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        status = _watch(child, stack)
    except Interrupted as interruption:
        child.send_signal(interruption.number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(STOP_SECONDS)
        raise
    finally:
        child.kill()
        child.wait()
    return status if status >= 0 else 128 - status


def _watch(child: subprocess.Popen[bytes], stack: Stack) -> int:
    """Wait for the command, and tell of any part of the stack that dies meanwhile."""
    alive = [stack.kafka, stack.redis, *stack.processes.values()]
    while child.returncode is None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(0.5)
        for process in list(alive):
            try:
                process.expect_running()
            except StackError as death:
                alive.remove(process)
                _say(str(death))
    return child.returncode


def _has_terminal() -> bool:
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _interrupt(number: int, _frame: object) -> None:
    _ignore_stop_signals()
    raise Interrupted(number)


def _ignore_stop_signals() -> None:
    """A second Ctrl-C must not cut the clean-up short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _say(message: str) -> None:
    print(f"with-stack: {message}", file=sys.stderr)
