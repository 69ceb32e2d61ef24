"""Calls the API of Proxmox VE. Its only call that changes anything starts a VM's live migration."""

from __future__ import annotations

import re
import ssl
from collections.abc import Sequence
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from msgspec import ValidationError, convert

from moorage.connector.records import Membership, Options, Precondition, Task, TaskLine
from moorage.estates.proxmox import cluster_in
from moorage.estates.proxmox_records import Cluster, Guest
from moorage.formats.reading import InputError
from moorage.model.plain_json import Json

T = TypeVar("T")
PORT = 8006
TIMEOUT = httpx.Timeout(35, connect=5)
"""Proxmox gives up on a call to another node after 30 seconds, and then says why."""
LOG_LINES = 5000
NOT_IMPLEMENTED = 501
TRUST = (
    ". Give the cluster's /etc/pve/pve-root-ca.pem as --proxmox-ca, "
    "and use a name or an address that is in the node's certificate"
)
_TOKEN = re.compile(r"(?:PVEAPIToken=)?([^\s:/]+@[\w.-]+![\w.-]+=([!-~]+))", re.ASCII)


class Trouble(Exception):
    """No usable answer came. What was asked may have been done all the same."""

    def __init__(self, message: str, is_lasting: bool = False) -> None:
        super().__init__(message)
        self.is_lasting = is_lasting
        """Whether the token or the CA is at fault."""


class Refusal(Trouble):
    """Proxmox has answered that it did not do it."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, is_lasting=status in (401, 403))
        self.status = status


class Unusable(Exception):
    """Trying again will not help until a person has changed something."""


class Api:
    def __init__(self, addresses: Sequence[str], token: str, ca: str | None) -> None:
        """The addresses are of nodes of one cluster. Raises Unusable."""
        if not ((parts := _TOKEN.fullmatch(token.strip())) and token.isascii()):
            raise Unusable("the Proxmox token must have the form USER@REALM!NAME=SECRET")
        self._urls, self._secret = [*map(_base_url, addresses)], parts[2]
        try:
            trust = ssl.create_default_context(cafile=ca)
        except OSError as error:
            raise Unusable(f"cannot read the CA in {ca}: {error.strerror}") from None
        # From Python 3.13 this flag is on, and refuses a CA with no key usage, as Proxmox's may be.
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        headers = {"Authorization": f"PVEAPIToken={parts[1]}"}
        self._http = httpx.Client(verify=trust, headers=headers, timeout=TIMEOUT, trust_env=False)

    def close(self) -> None:
        self._http.close()

    def find_quorum(self) -> str:
        """Turn to a node that has quorum, as only such a node is up to date. Returns the name."""
        troubles = []
        for _ in range(len(self._urls)):
            try:
                entries = self._get("/cluster/status", list[Membership])
                # A node that is in no cluster lists only itself.
                whole = min(entries, key=lambda each: each.type != "cluster", default=None)
                if whole and whole.quorate:
                    return whole.name
                troubles.append(Trouble(f"{self._urls[0].host} has no quorum"))
            except Trouble as trouble:
                troubles.append(trouble)
            self._urls.append(self._urls.pop(0))
        raise Trouble("; ".join(map(str, troubles)), all(each.is_lasting for each in troubles))

    def privileges(self, path: str) -> set[str]:
        """Those that hold on a path and all below it."""
        found = self._get("/access/permissions", dict[str, dict[str, bool]], path=path)
        return {name for name, propagates in found.get(path, {}).items() if propagates}

    def cluster(self) -> Cluster:
        paths = "/cluster/resources", "/cluster/ha/resources", "/cluster/replication"
        lists = {path: self._get(path, list[Json]) for path in paths}
        if managed := lists["/cluster/ha/resources"]:
            try:
                lists["/cluster/ha/rules"] = self._get("/cluster/ha/rules", list[Json])
            except Refusal as refusal:
                if refusal.status != NOT_IMPLEMENTED:  # as before version 9
                    raise
        if any(each.get("group") for each in managed):  # an error once groups have become rules
            lists["/cluster/ha/groups"] = self._get("/cluster/ha/groups", list[Json])
        try:
            return cluster_in(lists)
        except InputError as error:
            raise Trouble(str(error)) from None

    def balances(self) -> bool:
        return self._get("/cluster/options", Options).balances

    def config(self, guest: Guest) -> Json:
        """As it runs, without the changes that wait for its next start."""
        return self._get(f"{_path_of(guest)}/config", Json, current=1)

    def precondition(self, guest: Guest, target: str) -> Precondition:
        return self._get(f"{_path_of(guest)}/migrate", Precondition, target=target)

    def tasks(self, node: str, vmid: int) -> list[Task]:
        return self._get(f"{_node(node)}/tasks", list[Task], vmid=vmid, source="all")

    def log_of(self, task: Task) -> list[str]:
        path = f"{_node(task.node)}/tasks/{quote(task.upid, safe='')}/log"
        return [line.t for line in self._get(path, list[TaskLine], limit=LOG_LINES)]

    def migrate(self, guest: Guest, target: str, with_disks: bool) -> str:
        """Returns the id of the task."""
        fields = {"target": target, "online": 1} | ({"with-local-disks": 1} if with_disks else {})
        return self._call(
            "POST", f"{_node(guest.node)}/qemu/{guest.vmid}/migrate", str, data=fields
        )

    def _get(self, route: str, shape: type[T], /, **query: str | int) -> T:
        return self._call("GET", route, shape, params=query)

    def _call(self, method: str, route: str, shape: type[T], **request: Any) -> T:
        host = self._urls[0].host
        try:
            answer = self._http.request(method, f"{self._urls[0]}{route}", **request)
        except httpx.HTTPError as error:
            cause = self._clean(str(error)) or type(error).__name__
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in cause
            words = f"cannot reach {host}: {cause}{TRUST if is_untrusted else ''}"
            raise Trouble(words, is_untrusted) from None
        if not answer.is_success:
            message = self._clean(f"{host} answered {method} {route} with {_words(answer)}")
            # Higher numbers come from a proxy, which may have passed the call on.
            is_refused = answer.is_error and answer.status_code <= NOT_IMPLEMENTED
            raise Refusal(message, answer.status_code) if is_refused else Trouble(message)
        try:
            return convert(answer.json()["data"], shape, strict=False)
        except (ValueError, LookupError, TypeError, ValidationError) as error:
            raise Trouble(f"{host} did not answer {route} as Proxmox does: {error}") from None

    def _clean(self, text: str) -> str:
        return " ".join(text.replace(self._secret, "***").split())


def _base_url(address: str) -> httpx.URL:
    """Its errors do not repeat the address, which might be a misplaced token."""
    try:
        url = httpx.URL(address if "://" in address else f"https://{address}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme != "https" or not url.host or url.userinfo:
        raise Unusable("an address must be HOST, HOST:PORT or https://HOST:PORT, with no user")
    port = url.port or (None if re.search(r":443\b", address) else PORT)
    return httpx.URL(scheme="https", host=url.host, port=port, path="/api2/json")


def _node(name: str) -> str:
    return f"/nodes/{quote(name, safe='')}"


def _path_of(guest: Guest) -> str:
    return f"{_node(guest.node)}/{guest.type}/{guest.vmid}"


def _words(answer: httpx.Response) -> str:
    """Proxmox puts its message in the status line, and each field's fault in the body."""
    try:
        errors = "".join(f"; {name}: {why}" for name, why in answer.json()["errors"].items())
    except (ValueError, LookupError, TypeError, AttributeError):
        errors = ""
    return f"{answer.status_code} {answer.reason_phrase}{errors}"
