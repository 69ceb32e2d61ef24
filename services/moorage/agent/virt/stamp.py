"""Moorage's record in a domain's metadata."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, SubElement, register_namespace, tostring

import orjson

from moorage.agent.ports import Json, Key

NAMESPACE = "urn:moorage:guest:1"
_TAG = f"{{{NAMESPACE}}}guest"

register_namespace("moorage", NAMESPACE)


class Stamp(NamedTuple):
    pool: str
    key: Key
    adopted: bool = False
    uuid: str = ""
    """Of the domain, since a clone gets a copy of the metadata."""
    autostart: bool = False
    """Whether libvirt's autostart was on, and is to be again when the guest is handed back."""
    forgotten: bool = False
    tenant: str = ""
    confined: bool = False
    """Whether it has ever been held to the volumes that its `meta` names."""
    size: str = ""
    meta: str = ""
    """With `size`, what the pool last asked for. A start changes only what has changed since."""
    serves: str = ""
    """The name at which it was found to run Moorage itself."""
    terms: str = ""
    """As JSON, those of its last `placed`."""

    def kept_terms(self) -> Json:
        try:
            terms = {**orjson.loads(self.terms or "{}")}
        except (ValueError, TypeError):
            terms = {}
        return terms if self.tenant in ("", "default") else terms | {"tenant": self.tenant}

    def element(self, tag: str = "guest") -> Element:
        fields = self._asdict()
        fields |= zip(("id", "index", "generation"), fields.pop("key"), strict=True)
        return Element(tag, {name: _written(value) for name, value in fields.items()})

    def put_in(self, domain: Element) -> None:
        metadata = child(domain, "metadata")
        metadata[:] = [*(each for each in metadata if each.tag != _TAG), self.element(_TAG)]


def _written(value: object) -> str:
    # Percent-encoded, since a name may hold characters that XML cannot.
    return ("no", "yes")[value] if isinstance(value, bool) else quote(str(value))


def read_stamp(domain: Element) -> Stamp | None:
    """None if it has none, or one that is damaged or was copied from another domain."""
    found = domain.find(f"metadata/{_TAG}")
    fields = {} if found is None else {k: unquote(v) for k, v in found.attrib.items()}
    try:
        key = Key(fields["id"], int(fields["index"]), int(fields["generation"]))
        known: Json = {
            name: fields[name] == "yes" if isinstance(default, bool) else fields[name]
            for name, default in Stamp._field_defaults.items()
            if name in fields
        }
        stamp = Stamp(fields["pool"], key, **known)
    except (KeyError, ValueError):
        return None
    uuid = domain.findtext("uuid", "")
    if stamp.uuid:
        return stamp if stamp.uuid == uuid else None
    is_named = domain.findtext("name") == f"moorage-{uuid}"
    return stamp if is_named or key.id.endswith(uuid[:8]) else None


def names_of(domain: Element) -> tuple[str, str, str]:
    """The last is its id when adopted. Its UUID keeps another host's guest from sharing that."""
    name, uuid = domain.findtext("name", ""), domain.findtext("uuid", "")
    return name, uuid, f"{name}-{uuid[:8]}"


def child(parent: Element, tag: str) -> Element:
    found = parent.find(tag)
    return SubElement(parent, tag) if found is None else found


def text(element: Element) -> str:
    return tostring(element, encoding="unicode")
