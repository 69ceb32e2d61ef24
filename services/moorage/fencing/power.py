"""Runs standard fence agents, which read their options from standard input."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
from collections.abc import Sequence
from contextlib import suppress

from moorage.fencing.devices import Device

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
    for device in devices:
        status, output = await _run(device, "off", seconds)
        if status:
            raise _failure(device, "off", status, output)
    for device in devices:
        if await is_on(device, seconds):
            raise PowerError(f"{device.name} says that the power is still on")


async def is_on(device: Device, seconds: float) -> bool:
    status, output = await _run(device, "status", seconds)
    if status == 0 or (status == IS_OFF and "status: off" in output.lower()):
        return status == 0
    raise _failure(device, "status", status, output)


async def _run(device: Device, action: str, seconds: float) -> tuple[int | None, str]:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MOORAGE_")}
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            device.program, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.STDOUT,
            env=environment, start_new_session=True,
        )  # fmt: skip
    except OSError as error:
        raise PowerError(f"{device.name} could not be run: {error.strerror}") from None
    try:
        async with asyncio.timeout(seconds):
            output, _ = await process.communicate(device.asking(action))
    except TimeoutError:
        raise PowerError(f"{device.name} gave no answer to `{action}` in {seconds:g} s") from None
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
