"""The code in a link that signs a browser in. It is made from a server's secret for this run."""

import hmac
import secrets

from moorage.client.local_servers import LocalServer

GOOD_FOR_SECONDS = 3600


def new_code(secret: str, now: float) -> str:
    return _signed(secret, f"{int(now) + GOOD_FOR_SECONDS}.{secrets.token_hex(8)}")


def is_good(code: str, secret: str, now: float) -> bool:
    claim = code.rpartition(".")[0]
    is_ours = code.isascii() and hmac.compare_digest(code, _signed(secret, claim))
    return is_ours and now <= int(claim.partition(".")[0])


def link(server: LocalServer, now: float) -> str:
    """A browser sends the part after # to no server, so no proxy or log has it."""
    return f"{server.url}/#code={new_code(server.secret, now)}"


def _signed(secret: str, claim: str) -> str:
    return f"{claim}.{hmac.digest(secret.encode(), claim.encode(), 'sha256')[:16].hex()}"
