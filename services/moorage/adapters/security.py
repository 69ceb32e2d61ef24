"""TLS and SASL, as the environment asks for them. docs/security.md lists the variables."""

import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import urlsplit

MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN")
_SWITCH = dict.fromkeys(("on", "true", "yes", "1"), True) | dict.fromkeys(
    ("off", "false", "no", "0"), False
)


class BadSetting(Exception):
    """The message never repeats a value, which may hold a password."""


class TlsFiles(NamedTuple):
    ca: str | None = None
    cert: str | None = None
    key: str | None = None


@dataclass(frozen=True)
class KafkaAccess:
    """Everything that a connection to Kafka needs."""

    servers: tuple[str, ...]
    tls: ssl.SSLContext | None = None
    mechanism: str | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)

    @property
    def address(self) -> str:
        return ",".join(self.servers)

    def security_options(self) -> dict[str, Any]:
        protocol = "SSL" if self.tls else "PLAINTEXT"
        if not self.mechanism:
            return {"security_protocol": protocol, "ssl_context": self.tls}
        return {
            "security_protocol": f"SASL_{protocol}",
            "ssl_context": self.tls,
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.user,
            "sasl_plain_password": self.password,
        }

    def options(self) -> dict[str, Any]:
        """The arguments for any of aiokafka's clients."""
        return {"bootstrap_servers": list(self.servers), **self.security_options()}


def read_kafka_access(servers: Sequence[str], environ: Mapping[str, str]) -> KafkaAccess:
    files = read_tls_files("MOORAGE_KAFKA", environ)
    switch = environ.get("MOORAGE_KAFKA_TLS", "").strip().lower()
    if switch and switch not in _SWITCH:
        raise BadSetting("MOORAGE_KAFKA_TLS must be on or off.")
    has_tls = _SWITCH.get(switch, any(files))
    if any(files) and not has_tls:
        raise BadSetting("MOORAGE_KAFKA_TLS is off, but MOORAGE_KAFKA_CA or _CERT is set.")
    tls = tls_context("MOORAGE_KAFKA", files) if has_tls else None

    mechanism = environ.get("MOORAGE_KAFKA_SASL", "").strip().upper()
    user = environ.get("MOORAGE_KAFKA_USER", "").strip()
    password = environ.get("MOORAGE_KAFKA_PASSWORD", "").rstrip("\r\n")
    if not (mechanism or user or password):
        return KafkaAccess(tuple(servers), tls)
    if mechanism and mechanism not in MECHANISMS:
        raise BadSetting(f"MOORAGE_KAFKA_SASL must be one of {', '.join(MECHANISMS)}.")
    if not (user and password):
        raise BadSetting("SASL needs both MOORAGE_KAFKA_USER and MOORAGE_KAFKA_PASSWORD.")
    if not (user + password).isprintable():
        raise BadSetting("MOORAGE_KAFKA_USER and MOORAGE_KAFKA_PASSWORD must be printable text.")
    if mechanism == "PLAIN" and not tls and not all(map(_is_loopback, servers)):
        raise BadSetting(
            "MOORAGE_KAFKA_SASL=PLAIN would send the password unencrypted; "
            "set MOORAGE_KAFKA_TLS=on, or use SCRAM."
        )
    return KafkaAccess(tuple(servers), tls, mechanism or MECHANISMS[0], user, password)


def read_tls_files(prefix: str, environ: Mapping[str, str]) -> TlsFiles:
    names = (f"{prefix}_{name.upper()}" for name in TlsFiles._fields)
    files = TlsFiles(*(environ.get(name, "").strip() or None for name in names))
    if files.key and not files.cert:
        raise BadSetting(f"{prefix}_KEY needs {prefix}_CERT.")
    return files


def tls_context(prefix: str, files: TlsFiles) -> ssl.SSLContext:
    """A context that verifies the server's certificate and its name."""
    try:
        context = ssl.create_default_context(cafile=files.ca)
    except OSError:
        raise BadSetting(f"{prefix}_CA must name a readable file of PEM certificates.") from None
    if files.cert:
        try:
            # Without a password, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(files.cert, files.key, password="")
        except OSError:
            raise BadSetting(
                f"{prefix}_CERT and {prefix}_KEY must name readable PEM files: "
                "a certificate, and its key without a passphrase."
            ) from None
    return context


def untrusted(where: str, prefix: str, error: ssl.SSLCertVerificationError) -> str:
    why = error.verify_message.rstrip(".")
    return f"{where} has a certificate that is not trusted ({why}); check {prefix}_CA and the host."


def _is_loopback(server: str) -> bool:
    try:
        host = urlsplit(f"//{server}").hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
