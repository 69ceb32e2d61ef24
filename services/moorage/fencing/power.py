"""Runs standard fence agents, which read their options from standard input."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from moorage.fencing.devices import Device
from moorage.fencing.secrets import SECRETS, Call, hidden

IS_OFF = 2
"""The exit status of `status` when the power is off, and of any action with bad arguments."""
MEANINGS = {
    2: "its options are wrong",
    3: "its login was refused",
    4: "it lost its connection",
    5: "it timed out",
    7: "the power did not go off in time",
    8: "it could not read the power's state",
}
LOGGED_CHARACTERS = 2000

log = logging.getLogger(__name__)


class PowerError(Exception):
    """The message holds nothing from the file or from the agent, so it may be published."""


async def power_off(devices: Sequence[Device], seconds: float) -> None:
    """Return only once every device says that the power is off."""
    devices = [await _with_scripts_run(each, seconds) for each in devices]
    for device in devices:
        status, output = await _run(device, "off", seconds)
        if status:
            raise _failure(device, "off", status, output)
    for device in devices:
        if await is_on(device, seconds):
            raise PowerError(f"{device.name} says that the power is still on")


async def is_on(device: Device, seconds: float) -> bool:
    device = await _with_scripts_run(device, seconds)
    status, output = await _run(device, "status", seconds)
    if status == 0 or (status == IS_OFF and "status: off" in output.lower()):
        return status == 0
    raise _failure(device, "status", status, output)


async def _run(device: Device, action: str, seconds: float) -> tuple[int | None, str]:
    has_secrets = not device.options.keys().isdisjoint(SECRETS)
    with _explaining(f"{device.name}, asked for `{action}`,", seconds):
        async with asyncio.timeout(seconds):
            metadata = (await _ask(device, "metadata", Call({}, {})))[1] if has_secrets else ""
            with hidden(device.options, metadata) as call:
                return await _ask(device, action, call)


@contextmanager
def _explaining(program: str, seconds: float) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise PowerError(f"{program} gave no answer in {seconds:g} s") from None
    except OSError as error:
        raise PowerError(f"{program} could not be run: {error.strerror}") from None


async def _with_scripts_run(device: Device, seconds: float) -> Device:
    """An agent would run the scripts that print its secrets itself, and then pass those on."""
    options = dict(device.options)
    for name in SECRETS:
        if script := options.pop(f"{name}_script", None):
            with _explaining(f"the {name}_script of {device.name}", seconds):
                running = _execute(["sh", "-c", script], "", Call({}, {}), DEVNULL)
                status, output = await asyncio.wait_for(running, seconds)
            if status or not (secret := output.rstrip()).isprintable():
                raise PowerError(f"the {name}_script of {device.name} did not print one line")
            options[name] = secret
    return Device(device.program, options)


async def _ask(device: Device, action: str, call: Call) -> tuple[int | None, str]:
    lines = (call.options | {"action": action}).items()
    text = "".join(f"{name}={value}\n" for name, value in lines)
    return await _execute([device.program], text, call, STDOUT)


async def _execute(words: list[str], text: str, call: Call, errors: int) -> tuple[int | None, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("MOORAGE_")}
    process = await asyncio.create_subprocess_exec(
        *words, stdin=PIPE, stdout=PIPE, stderr=errors, cwd=call.folder,
        env=inherited | call.environment, start_new_session=True,
    )  # fmt: skip
    try:
        output, _ = await process.communicate(text.encode())
    finally:
        # One that lingered could cut the power long after the request has become void.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
    return process.returncode, output.decode(errors="replace")


def _failure(device: Device, action: str, status: int | None, output: str) -> PowerError:
    log.warning("%s said: %s", device.name, device.redacted(output).strip()[-LOGGED_CHARACTERS:])
    meaning = MEANINGS.get(status or 0, "see the fencer's log")
    return PowerError(f"{device.name} failed at `{action}` with status {status}: {meaning}")
