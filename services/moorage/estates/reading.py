"""Recognises each file of an export, and hands it to its reader."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from moorage.estates import kubernetes, proxmox, rvtools
from moorage.estates.estate import Estate, Pool
from moorage.estates.files import ExportFile, load
from moorage.estates.overcommit import assumptions
from moorage.formats.reading import InputError


class Reader(Protocol):
    def recognises(self, file: ExportFile) -> bool: ...

    def read(self, files: Sequence[ExportFile]) -> Estate:
        """Of all the files that it recognises. Raises InputError."""


READERS: list[Reader] = [kubernetes, proxmox, rvtools]


def read_estate(
    paths: Iterable[str | Path],
    clusters: Sequence[str] = (),
    pool: str | None = None,
    overcommit: Mapping[str, float] | None = None,
) -> Estate:
    """Only of `clusters`, if any is named. `pool` renames the only one. Raises InputError."""
    return adjusted(estate_in(load(paths)), clusters, pool, overcommit or {})


def reader_of(file: ExportFile) -> Reader | None:
    return next((reader for reader in READERS if reader.recognises(file)), None)


def estate_in(files: Sequence[ExportFile]) -> Estate:
    by_reader: dict[Reader, list[ExportFile]] = {}
    for file in files:
        if reader := reader_of(file):
            by_reader.setdefault(reader, []).append(file)
        elif file.is_named:
            raise file.fault("it is not an export of RVTools, Proxmox or Kubernetes")
    if not by_reader:
        raise InputError("no file there is an export of RVTools, Proxmox or Kubernetes")
    parts = [reader.read(own) for reader, own in by_reader.items()]
    pools = [pool for part in parts for pool in part.pools]
    uses = Counter(pool.name for pool in pools)
    return Estate(
        pools=[replace(p, name=f"{p.system}/{p.name}") if uses[p.name] > 1 else p for p in pools],
        assumed=list(dict.fromkeys(each for part in parts for each in part.assumed)),
        left_out=[each for part in parts for each in part.left_out],
    )


def adjusted(
    estate: Estate, clusters: Sequence[str], pool: str | None, overcommit: Mapping[str, float]
) -> Estate:
    known = [each.name for each in estate.pools]
    for name in clusters:
        if name not in known:
            raise InputError(f"there is no cluster {name!r}; there are: {', '.join(known)}")
    pools: list[Pool] = [
        replace(each, name=pool or each.name, overcommit={**each.overcommit, **overcommit})
        for each in estate.pools
        if not clusters or each.name in clusters
    ]
    if pool and len(pools) > 1:
        raise InputError(
            f"each cluster is a pool of its own, so they cannot all be {pool!r}; "
            f"choose one with --cluster: {', '.join(known)}"
        )
    stated = assumptions(estate.pools)
    assumed = [sentence for sentence in estate.assumed if sentence not in stated]
    if stated[0] in estate.assumed:
        assumed[:0] = assumptions(pools, overcommit)
    if len(pools) < len(known):
        assumed.append("These notes are about the whole export, its other clusters too.")
    return replace(estate, pools=pools, assumed=assumed)
