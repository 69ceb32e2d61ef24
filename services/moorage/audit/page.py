"""An audit as one HTML file, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

from jinja2 import Environment, PackageLoader, StrictUndefined

from moorage.audit.findings import Audit, Host
from moorage.audit.wording import Wording, amount, share
from moorage.formats.words import counted, inert

MOST_ROWS, OPEN_ROWS = 500, 12


def page(audit: Audit, files: Sequence[str], today: date) -> str:
    environment = Environment(
        loader=PackageLoader("moorage.audit"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Escaping leaves in what hides text or turns its direction.
        finalize=lambda value: inert(value) if type(value) is str else value,
    )
    pools = [(words, words.answers()) for words in map(Wording, audit.pools)]
    return environment.get_template("audit.html").render(
        audit=audit,
        pools=pools,
        files=files,
        today=f"{today.day} {today:%B %Y}",
        verdict=_verdict(audit) if len(pools) > 1 else pools[0][0].verdict(),
        amount=amount,
        share=share,
        counted=counted,
        fullest_first=lambda hosts: sorted(hosts, key=_fullness, reverse=True),
        most_rows=max(MOST_ROWS // len(pools), 50),
        open_rows=OPEN_ROWS,
    )


def _fullness(host: Host) -> float:
    return max(share(host, host.booked, name) for name in ("cpu", "memory"))


def _verdict(audit: Audit) -> str:
    """For several pools."""
    total, by_node = len(audit.pools), (pool.failover[0] for pool in audit.pools)
    failing = sum(bool(each.at_risk or each.loses_quorum) for each in by_node)
    broken = sum(bool(pool.rules.broken) for pool in audit.pools)
    spare = sum(len(pool.switch_off.nodes) for pool in audit.pools)
    return " ".join([
        f"In {failing:,} of {total:,} clusters, the loss of one host could leave work down."
        if failing else "Every cluster survives the loss of any one host.",
        f"Rules are broken in {broken:,}." if broken else "No rule is broken.",
        f"{counted(spare, 'host')} could be switched off." if spare else "",
    ]).strip()  # fmt: skip
