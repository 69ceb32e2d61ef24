"""What each error of Redis or its client means: an outage, a stuck partition, or a halt."""

import re
import ssl
from collections.abc import Iterator

from redis import exceptions

from moorage.adapters.ports import Stuck, Unavailable
from moorage.adapters.security import untrusted
from moorage.messaging.protocol import Halt

# Replies are told apart by their text, since Redis 6.2 wraps whatever fails in a script in ERR.
_PASSING = re.compile(
    r"\b(BUSY|LOADING|READONLY|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|NOREPLICAS|MISCONF|OOM|UNBLOCKED"
    r"|NOSCRIPT|REDIRECT)\b|Script killed|non local key|cluster is down|max number of clients"
)
_PASSING_KINDS = (
    exceptions.AskError,
    exceptions.ClusterError,
    exceptions.NoScriptError,
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
)
_DENIED = re.compile(r"\bNOPERM\b|user executing the script|ACL failure in script")
_UNKNOWN_COMMAND = re.compile(r"unknown (\w+ )?(sub)?command", re.IGNORECASE)
IS_A_CLUSTER = "is a cluster; start MOORAGE_REDIS with redis+cluster:// or rediss+cluster://."
_HOPELESS = {
    "DB index is out of range": "has no database of the number in MOORAGE_REDIS.",
    "SELECT is not allowed in cluster mode": IS_A_CLUSTER,
    "cluster support disabled": "is not a cluster; start MOORAGE_REDIS with redis:// or rediss://.",
    "running in protected mode": "is in protected mode; give its user a password.",
    "arguments for 'hello'": "is older than Redis 6.2, which Moorage needs.",
    "No such master with that name": "does not know the service that MOORAGE_REDIS names.",
}
_REFUSED_CERTIFICATE = re.compile(r"ALERT_(\w*CERTIFICATE\w*|UNKNOWN_CA)")


def explain(where: str, error: BaseException, login: str = "MOORAGE_REDIS") -> Halt | Unavailable:
    """`where` names the server, and `login` the variable that has its user and password."""
    for cause in _causes(error):
        if why := _refusal(where, cause, login):
            return Halt(why)
    is_lasting = isinstance(error, exceptions.ResponseError | exceptions.DataError)
    if is_lasting and not isinstance(error, _PASSING_KINDS) and not _PASSING.search(_reply(error)):
        return Stuck(f"{where} (MOORAGE_REDIS): {error}")
    return Unavailable(f"{where} (MOORAGE_REDIS): {error}")


def is_forbidden(error: exceptions.ResponseError) -> bool:
    """Whether the user may not send that command, or the server has it turned off."""
    return isinstance(error, exceptions.NoPermissionError) or bool(
        _UNKNOWN_COMMAND.search(_reply(error))
    )


def _refusal(where: str, error: BaseException, login: str) -> str | None:
    """Say what is wrong with the whole server, if waiting will not mend it."""
    match error:
        case exceptions.AuthenticationError() | exceptions.AuthenticationWrongNumberOfArgsError():
            return f"{where} refused the user or password in {login}."
        case ssl.SSLCertVerificationError():
            return untrusted(where, "MOORAGE_REDIS", error)
        case ssl.SSLError() if _REFUSED_CERTIFICATE.search(str(error)):
            return f"{where} wants a client certificate that it trusts; check MOORAGE_REDIS_CERT."
        case ssl.SSLError() if "WRONG_VERSION_NUMBER" in str(error):
            return f"{where} does not speak TLS, and MOORAGE_REDIS starts with rediss."
        case exceptions.InvalidResponse():
            return f"{where} does not answer as Redis does; check MOORAGE_REDIS."
        case exceptions.ClusterCrossSlotError():
            return f"{where} does not keep keys with one hash tag together, which Moorage needs."
        case exceptions.ResponseError():
            return _refusing_reply(where, error)
    return None


def _refusing_reply(where: str, error: exceptions.ResponseError) -> str | None:
    reply = _reply(error)
    if isinstance(error, exceptions.NoPermissionError) or _DENIED.search(reply):
        return f"{where} denied access ({reply}); check the user's ACL."
    if _UNKNOWN_COMMAND.search(reply):
        return (
            f"{where} lacks a command ({reply.partition(', with args')[0]}). Check that it is "
            "Redis 6.2 or later, and that MOORAGE_REDIS has +sentinel if it names sentinels, "
            "and only then."
        )
    return next((f"{where} {why}" for text, why in _HOPELESS.items() if text in reply), None)


def _reply(error: BaseException) -> str:
    """The server's own words. The client puts the command first, and so a pool's name."""
    return str(error).rpartition(" of pipeline caused error: ")[2]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The client wraps the cause in others."""
    while error:
        yield error
        error = error.__cause__ or error.__context__
