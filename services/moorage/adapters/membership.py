"""The consumer groups, and how a worker names itself so that its successor can tell it died."""

import os
import socket
from zlib import crc32

import psutil

from moorage.messaging.protocol import COMMANDS, PROPOSALS, REQUESTS, USAGE

TOPIC_OF = {
    "request": REQUESTS,
    "placement": COMMANDS,
    "validation": PROPOSALS,
    "migration": PROPOSALS,
    "batch": PROPOSALS,
    "usage": USAGE,
}


def group_of(service: str) -> str:
    return f"moorage-{service}"


def _machine() -> str:
    return f"moorage-{crc32(socket.gethostname().encode()):08x}-"


def member_name() -> str:
    return f"{_machine()}{os.getpid()}"


def has_died(name: str) -> bool:
    """Whether that member ran on this machine and runs no more. Ask before joining the group.

    In a container the successor has the same pid. A wrong yes costs only a rebalance.
    """
    pid = name.removeprefix(_machine())
    if pid == name or not pid.isdecimal():
        return False
    return int(pid) == os.getpid() or not psutil.pid_exists(int(pid))
