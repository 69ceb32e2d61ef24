"""A child process that logs to a file and can be stopped and started again."""

import atexit
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

HOST = "127.0.0.1"
PATIENCE_SECONDS = 120
STOP_SECONDS = 15
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moorage"

_reserved = contextlib.ExitStack()
atexit.register(_reserved.close)


class StackError(Exception):
    """A part of the stack did not do what it should. The message is for a person."""


class MissingProgram(StackError):
    """Something must be installed first."""


def require(program: str, package: str) -> str:
    """The path of `program`, or an error that names the package that has it."""
    if path := shutil.which(program):
        return path
    raise MissingProgram(f"`{program}` is not on the PATH: install {package}")


def reserve_port(port: int = 0) -> int:
    """It stays bound, so that no other socket is given it while its server starts or is down.

    Linux lets a server that sets SO_REUSEADDR listen there all the same.
    """
    holder = _reserved.enter_context(socket.socket())
    holder.bind((HOST, port))  # first, so that it fails if another test has reserved it
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder.getsockname()[1]


def free_ports(count: int) -> list[int]:
    return [reserve_port() for _ in range(count)]


def wait_until(done: Callable[[], object], what: str, seconds: float = PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise StackError(f"waited {seconds:g} s in vain for {what}")
        time.sleep(0.05)


class Process:
    def __init__(
        self, command: Sequence[str], log: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self.command = list(command)
        self.log = log
        self.environment = dict(environment or {})
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def name(self) -> str:
        return self.log.stem

    @property
    def pid(self) -> int | None:
        return None if self._child is None else self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> None:
        if self.running:
            raise StackError(f"{self.name} is running already")
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            # In a session of its own, Ctrl-C reaches only the owner, which stops things in order.
            self._child = subprocess.Popen(
                self.command,
                cwd=self.log.parent,
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def send_signal(self, number: int) -> None:
        """SIGSTOP freezes the process and SIGCONT thaws it."""
        if self._child is not None:
            self._child.send_signal(number)

    def wait(self, seconds: float = PATIENCE_SECONDS) -> int | None:
        """The exit status, once there is one; None if it was never started."""
        return None if self._child is None else self._child.wait(seconds)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait()

    def terminate(self) -> None:
        """Ask it to end, even if it is frozen."""
        self.send_signal(signal.SIGTERM)
        self.send_signal(signal.SIGCONT)

    def stop(self) -> int | None:
        """Ask it to end, kill it if it does not, and return its exit status."""
        self.terminate()
        return self.wait_or_kill()

    def wait_or_kill(self) -> int | None:
        try:
            self.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
        return self.wait()

    def restart(self) -> None:
        """Crash, and come back with the same ports and data."""
        self.kill()
        self.start()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def tail(self) -> str:
        return "\n".join([f"--- the end of {self.log.name}", *self.output().splitlines()[-25:]])

    def expect_running(self) -> None:
        if not self.running:
            raise StackError(f"{self.name} ended with status {self.wait()}\n{self.tail()}")

    def wait_for(self, ready: Callable[[], object]) -> None:
        """Wait until `ready()`, but not for a process that has died."""

        def settled() -> object:
            self.expect_running()
            return ready()

        wait_until(settled, f"{self.name} to be ready")
