"""TLS and SASL, as the environment asks for them. docs/security.md lists the variables."""

import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field

from moorage.adapters.environment import BadSetting as BadSetting
from moorage.adapters.environment import Variables

MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN")


class TlsVariables(Variables):
    """The paths of PEM files."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None

    @property
    def has_files(self) -> bool:
        return bool(self.ca or self.cert or self.key)

    def tls_context(self) -> ssl.SSLContext:
        """A context that verifies the server's certificate and its name."""
        ca, cert, key = map(self.variable, ("ca", "cert", "key"))
        if self.key and not self.cert:
            raise BadSetting(f"{key} needs {cert}.")
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError:
            raise BadSetting(f"{ca} must name a readable file of PEM certificates.") from None
        if self.cert:
            try:
                # Without a password, OpenSSL would ask for one at the terminal.
                context.load_cert_chain(self.cert, self.key, password="")
            except OSError:
                raise BadSetting(
                    f"{cert} and {key} must name readable PEM files: "
                    "a certificate, and its key without a passphrase."
                ) from None
        return context


class _KafkaVariables(TlsVariables):
    prefix = "MOORAGE_KAFKA"

    tls: bool | None = Field(None, description="on or off")
    sasl: str | None = Field(
        None,
        pattern=f"(?i)^({'|'.join(MECHANISMS)})$",
        description=f"one of {', '.join(MECHANISMS)}",
    )
    user: str = ""
    password: str = Field("", repr=False)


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
    given = _KafkaVariables.read(environ)
    if given.has_files and given.tls is False:
        raise BadSetting("MOORAGE_KAFKA_TLS is off, but MOORAGE_KAFKA_CA or _CERT is set.")
    tls = given.tls_context() if given.tls or given.has_files else None
    user, password = given.user, given.password
    if not (given.sasl or user or password):
        return KafkaAccess(tuple(servers), tls)
    mechanism = (given.sasl or MECHANISMS[0]).upper()
    if not (user and password):
        raise BadSetting("SASL needs both MOORAGE_KAFKA_USER and MOORAGE_KAFKA_PASSWORD.")
    if not (user + password).isprintable():
        raise BadSetting("MOORAGE_KAFKA_USER and MOORAGE_KAFKA_PASSWORD must be printable text.")
    if mechanism == "PLAIN" and not tls and not all(map(_is_loopback, servers)):
        raise BadSetting(
            "MOORAGE_KAFKA_SASL=PLAIN would send the password unencrypted; "
            "set MOORAGE_KAFKA_TLS=on, or use SCRAM."
        )
    return KafkaAccess(tuple(servers), tls, mechanism, user, password)


def untrusted(where: str, prefix: str, error: ssl.SSLCertVerificationError) -> str:
    why = error.verify_message.rstrip(".")
    return f"{where} has a certificate that is not trusted ({why}); check {prefix}_CA and the host."


def _is_loopback(server: str) -> bool:
    try:
        host = urlsplit(f"//{server}").hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
