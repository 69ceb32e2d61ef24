#!/usr/bin/env python3
"""A program for the `exec` driver that runs `meta.command` as a plain process, on Linux.

    moorage agent --driver exec --option program=examples/process_driver.py

Whoever may place work may then run any command as the agent's user. A process cannot migrate, so
a move stops it here and starts it afresh at the destination.
"""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 10
BOOT = Path("/proc/sys/kernel/random/boot_id").read_text()


def facts(pid):
    """A live process's session and birth. With the birth, a pid names one process for ever."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None, None
    return (None, None) if fields[0] == b"Z" else (int(fields[3]), f"{BOOT}{int(fields[19])}")


def record_of(event):
    name = json.dumps([event["id"], event["index"], event["generation"]])
    return Path(event["folder"], hashlib.sha256(name.encode()).hexdigest() + ".json")


def save(path, record):
    path.with_suffix(".new").write_text(json.dumps(record))
    path.with_suffix(".new").replace(path)


def is_kept(record):
    return facts(record["pid"])[1] == record["born"]


def start(event):
    path, command = record_of(event), (event.get("meta") or {}).get("command")
    if path.exists():
        return
    if not (command and isinstance(command, list) and all(isinstance(a, str) for a in command)):
        sys.exit('meta.command must be a list of strings, such as ["sleep", "60"]')
    hear, tell = os.pipe()
    if os.fork() == 0:
        try:
            keep(event, path, command, tell)
        finally:
            os._exit(0)
    os.close(tell)
    if (answer := os.read(hear, 4096).decode()) != "started":
        sys.exit(answer or "its keeper died")


def keep(event, path, command, tell):
    """Lead the work's session and outlive the rest of it, to record how the work ended."""
    os.setsid()
    record = {name: event[name] for name in ("id", "index", "generation")}
    record |= {"version": 1, "pid": os.getpid(), "born": facts(os.getpid())[1]}
    try:
        log = os.open(path.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)
        signal.signal(signal.SIGTERM, lambda *_: end_others())
        save(path, record)
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=lambda: enter(event))
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        path.unlink(missing_ok=True)
        os.write(tell, f"cannot start {command[0]!r}: {error}".encode(errors="replace"))
        return
    with suppress(BrokenPipeError):
        os.write(tell, b"started")
    status = child.wait()
    end_others()
    save(path, record | {"status": status if status >= 0 else 128 - status})


def enter(event):
    if cgroup := (event.get("confinement") or {}).get("cgroup"):
        Path(cgroup, "cgroup.procs").write_text(str(os.getpid()))
    if event.get("cpus"):
        os.sched_setaffinity(0, event["cpus"])


def send(pid, number, is_meant):
    """The handle is taken before the check, so the signal cannot reach a later owner of the pid."""
    with suppress(ProcessLookupError):
        if not hasattr(os, "pidfd_open"):  # a Python built for old kernels, such as conda-forge's
            return os.kill(pid, number) if is_meant() else None
        handle = os.pidfd_open(pid)
        try:
            if is_meant():
                signal.pidfd_send_signal(handle, number)
        finally:
            os.close(handle)


def end_others():
    """In the keeper: end the rest of its session, politely at first."""
    me, deadline, asked = os.getpid(), time.monotonic() + GRACE_SECONDS, set()
    while True:
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        if not (others := {pid for pid in pids if pid != me and facts(pid)[0] == me}):
            return
        is_late = time.monotonic() > deadline
        for pid in others if is_late else others - asked:
            number = signal.SIGKILL if is_late else signal.SIGTERM
            send(pid, number, lambda pid=pid: facts(pid)[0] == me)
        asked |= others
        time.sleep(0.02)


def stop(event):
    if (path := record_of(event)).exists():
        record = json.loads(path.read_text())
        send(record["pid"], signal.SIGTERM, lambda: is_kept(record))
        while is_kept(record):
            time.sleep(0.02)
        path.unlink()


def show(event):
    listed = []
    for path in Path(event["folder"]).glob("*.json"):
        with suppress(FileNotFoundError):  # stopped meanwhile
            running = is_kept(json.loads(path.read_text()))
            # Read again: a keeper saves the status just before it ends.
            record = json.loads(path.read_text())
            listed.append(record | {"running": running, "usage": {"pid": record["pid"]}})
    print(json.dumps(listed))


ACTIONS = {"list": show, "start": start, "receive": start, "stop": stop, "move": stop}

if __name__ == "__main__":
    event = json.load(sys.stdin)
    if act := ACTIONS.get(event["action"]):  # it has no labels, and isolation does the resizing
        act(event)
