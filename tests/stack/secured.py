"""A broker and a Redis that demand TLS and a login, with the ACLs of docs/security.md."""

import re
import subprocess
from pathlib import Path

from aiokafka.protocol.admin import CreateAclsRequest

from tests.stack.kafka import Kafka
from tests.stack.process import HOST, free_ports, require
from tests.stack.redis import Redis

MANUAL = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
PASSWORD = "s3cret-of-the-test"

# The plain listener stays, for the test's own administration.
KAFKA_SETTINGS = """\
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
ssl.keystore.type=PEM
ssl.keystore.location={certificates}/server.both
ssl.truststore.type=PEM
ssl.truststore.location={certificates}/ca.pem
ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required \
user_client="{password}" user_red="{password}" user_blue="{password}" user_oak="{password}";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={modules}.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
"""
RESOURCES = {"topic": 2, "group": 3}
OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "DescribeConfigs": 10}
LITERAL, PREFIXED, ALLOW = 3, 4, 3


def make_certificates(folder: Path) -> Path:
    """`ca` signs `server`, which is for HOST alone, and `client`. `stranger` signs nothing."""
    command = [require("openssl", "OpenSSL 3 (Debian: openssl)"), "req", "-x509", "-nodes"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "2"]
    authority = ["-addext", "keyUsage=keyCertSign"]
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    signed += ["-addext", f"subjectAltName=IP:{HOST}"]
    kinds = {"ca": authority, "stranger": authority, "server": signed, "client": signed}
    for name, options in kinds.items():
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*command, *options, *files], cwd=folder, check=True, capture_output=True)
    both = (folder / "server.key").read_text() + (folder / "server.pem").read_text()
    (folder / "server.both").write_text(both)
    return folder


def login(mechanism="PLAIN", password=PASSWORD, user="client"):
    return {
        "MOORAGE_KAFKA_SASL": mechanism,
        "MOORAGE_KAFKA_USER": user,
        "MOORAGE_KAFKA_PASSWORD": password,
    }


class SecuredKafka(Kafka):
    def __init__(self, folder: Path, certificates: Path) -> None:
        super().__init__(folder)
        self.sasl_address, self.tls_address = (f"{HOST}:{port}" for port in free_ports(2))
        self.environment_of_services = {
            "MOORAGE_KAFKA": self.sasl_address,
            "MOORAGE_KAFKA_CA": f"{certificates}/ca.pem",
            "MOORAGE_KAFKA_USER": "moorage",
            "MOORAGE_KAFKA_PASSWORD": PASSWORD,
        }
        listeners = f"\nlisteners=SASL_SSL://{self.sasl_address},SSL://{self.tls_address},"
        path = folder / "server.properties"
        path.write_text(
            path.read_text().replace("\nlisteners=", listeners)
            + KAFKA_SETTINGS.format(
                certificates=certificates,
                password=PASSWORD,
                modules="org.apache.kafka.common.security",
            )
        )
        for bits, user in ((512, "moorage"), (256, "client")):
            scram = f"SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]"
            self.format_options += ["--add-scram", scram]

    async def grant(self, rows=()) -> None:
        """Those ACLs, or else the manual's."""
        rows = rows or re.findall(
            r"^\| `(\w+)` \| (topic|group) \| `(.+)` \| (.+) \|$", MANUAL, re.M
        )
        async with self.admin() as admin:
            for user, resource, name, operations in rows:
                pattern = PREFIXED if name.endswith("*") else LITERAL
                rule = RESOURCES[resource], name.rstrip("*"), pattern, f"User:{user}", "*"
                for operation in operations.split(", "):
                    request = CreateAclsRequest(*rule, OPERATIONS[operation], ALLOW)
                    answer = await admin._send_request(request)
                    assert answer.creation_responses[0][0] == 0, answer
            await admin.catch_up()


def _manual_users() -> dict[str, str]:
    lines = MANUAL.replace(">PASSWORD", f">{PASSWORD}")
    return {name: line for line, name in re.findall(r"^(user ([\w-]+) on .+)$", lines, re.M)}


def redis_users(topology: str = "single") -> list[str]:
    """The manual's users, as options of redis-server."""
    users = _manual_users()
    moorage, reader = users["moorage"], users["reader"]
    if topology == "cluster":
        extra = re.search(r"On a cluster, add\s+`(.+?)`", MANUAL)[1]
        moorage, reader = f"{moorage} {extra}", f"{reader} {extra}"
    if topology == "sentinel":
        moorage += " " + re.search(r"With Sentinel or `replicas`, add\s+`(.+?)`", MANUAL)[1]
    return f"--{moorage} --{reader}".split()


def sentinel_users() -> list[str]:
    return [_manual_users()["moorage-sentinel"]]


def redis_tls(certificates: Path) -> dict[str, str]:
    return {
        "MOORAGE_REDIS_CA": f"{certificates}/ca.pem",
        "MOORAGE_REDIS_CERT": f"{certificates}/client.pem",
        "MOORAGE_REDIS_KEY": f"{certificates}/client.key",
    }


class SecuredRedis(Redis):
    def __init__(self, folder: Path, certificates: Path) -> None:
        super().__init__(folder, *redis_users(), certificates=certificates)
        self.url = self.url_of("moorage")

    def url_of(self, user: str, password: str = PASSWORD, host: str = HOST) -> str:
        return f"rediss://{user}:{password}@{host}:{self.port}/0"
