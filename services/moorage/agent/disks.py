"""Which of the host's disks a limit on IO applies to, and which can be shared by weight."""

import re
from collections.abc import Mapping
from pathlib import Path

from moorage.agent.ports import Failure, Json

Amounts = Mapping[str, float]


class Disks:
    """The host's block devices, by the numbers ("8:0") that cgroup files use."""

    def __init__(self, block_devices: Path, option: str) -> None:
        # Limits apply to whole disks, so a partition stands for the disk that it is on.
        self._folders = {
            entry.name: entry.resolve().parent if (entry / "partition").exists() else entry
            for entry in sorted(block_devices.glob("*"))
            if (entry / "dev").exists()
        }
        self._numbers = {
            name: (folder / "dev").read_text().strip() for name, folder in self._folders.items()
        }
        self._devices = dict(self._numbers)
        self._named: set[str] = set()
        self._own: set[str] = set()
        for entry in filter(None, map(str.strip, option.split(","))):
            device, _, path = map(str.strip, entry.rpartition("="))
            number = self._numbers.get(Path(path).resolve().name)
            if number is None:
                raise Failure(f'the option disks names "{path}", which is not a block device')
            self._named.add(number)
            if device:
                self._devices[device] = number
            else:
                self._own.add(number)
        self._own = self._own or {
            self._numbers[name]
            for name, folder in self._folders.items()
            if (folder / "device").exists()
        }

    def weighed(self, root: Path) -> dict[str, set[str]]:
        """By weight file, the disks that honour it. The kernel accepts weights for any disk."""
        costs = "".join(_text(folder / "io.cost.qos") for folder in root.resolve().parents)
        obeying = {
            "io.weight": set(re.findall(r"^(\d+:\d+) enable=1", costs, re.MULTILINE)),
            "io.bfq.weight": {
                self._numbers[name]
                for name, folder in self._folders.items()
                if "[bfq]" in _text(folder / "queue/scheduler")
            },
        }
        able = set[str]().union(*obeying.values())
        if (unable := self._named - able) or not able:
            which = f"the disks {', '.join(sorted(unable))}" if unable else "this host's disks"
            raise Failure(
                f"{which} cannot be shared by weight: enable io.cost.qos or the bfq scheduler "
                "for them, or leave vdisks out of the option enforce"
            )
        return {name: disks for name, disks in obeying.items() if disks}

    def asked(self, work: Json, rates: list[str]) -> dict[str, Amounts]:
        """What the work asked of each disk: its own resources, plus its claims."""
        resources: Amounts = work.get("resources", {})
        if not self._own and any(map(resources.get, rates)):
            raise Failure("no disk is known on which to limit IO: name one in the option disks")
        asked: dict[str, Amounts] = dict.fromkeys(sorted(self._own), resources)
        for device in work.get("devices", ()):
            amounts = device["resources"]
            if disk := self._devices.get(device["id"]):
                before = asked.get(disk, {})
                asked[disk] = {n: before.get(n, 0) + amounts.get(n, 0) for n in {*before, *amounts}}
            elif any(map(amounts.get, rates)):
                raise Failure(
                    f'no block device is known for "{device["id"]}": name it in the option disks'
                )
        return asked


def _text(path: Path) -> str:
    return path.read_text() if path.exists() else ""
