"""The commands that cannot run on every operating system."""

import sys

import click

_LINUX_ONLY = {"agent"}
# They lock files with fcntl, or take signals on an event loop.
_NOT_ON_WINDOWS = {
    "serve",
    "service",
    "export",
    "restore",
    "recover",
    "doctor",
    "prometheus",
    "fence",
    "maintain",
}


def require_platform(command: str | None) -> None:
    platform: str = sys.platform
    if command in _LINUX_ONLY and platform != "linux":
        raise click.ClickException(f"`moorage {command}` runs only on Linux.")
    if command in _NOT_ON_WINDOWS and platform == "win32":
        raise click.ClickException(
            f"`moorage {command}` does not run on Windows; use Linux, WSL or the Docker image."
        )
