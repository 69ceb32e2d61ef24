import json
from typing import get_args

from moorage.cli import tokens
from moorage_schemas.commands.tokens import Role

READS = (
    "status",
    "nodes",
    "nodes a",
    "requests",
    "requests own",
    "history",
    "history own",
    "whoami",
)


def test_each_role_uses_the_command_line(moorage, server, monkeypatch):
    assert get_args(Role) == tokens.ROLES
    monkeypatch.setenv("MOORAGE_POOL", "lab")
    moorage("node add a cpu=4")
    moorage("tenant red --quota cpu=3 --max-priority 2 --network lan --rules-about-others")
    moorage("tenant red --quota '' --storage 'vms/red-*'")
    assert (
        "max_priority 2; storage vms/red-*; networks lan; rules_about_others\n"
        in moorage("tenants").stdout
    )
    assert json.loads(moorage("tenants --json").stdout)[0]["quota"] == {}
    for flags in ("--role member", "--role viewer --node a", "--role viewer --expires-in soon"):
        moorage(f"token create bad {flags}", 2)
    moorage("token create bad --role viewer --pool ''", 1)
    made = {
        "member": moorage("token create red-ci --role member --tenant red --expires-in 2h").stdout,
        "agent": moorage("token create oak --role agent --node a --pool lab").stdout,
        "viewer": moorage("token create wall --role viewer").stdout,
    }
    assert moorage("token create wall --role admin", 1).stdout == ""
    listed = json.loads(moorage("token list --json").stdout)
    assert [(each["id"], each["pool"]) for each in listed] == [
        ("oak", "lab"),
        ("red-ci", None),
        ("wall", None),
    ]
    assert round(listed[1]["expires"] - listed[1]["created"]) == 7200
    assert "never" in moorage("token list").stdout

    monkeypatch.setenv("MOORAGE_TOKEN", made["member"])
    moorage("place own cpu=1 --tag db --priority 2 --runs-for 1d")
    moorage("place other cpu=1 --apart db", 3)
    for line in (
        "why other",
        "tenants",
        "resize own cpu=2",
        "update own --priority 1",
        "release other",
    ):
        moorage(line)
    assert "by red-ci" in moorage("history own").stdout
    assert "(forbidden)" in moorage("drain a", 1).stderr
    assert moorage("whoami").stdout == "red-ci: member, tenant red\n"
    for token in made.values():
        monkeypatch.setenv("MOORAGE_TOKEN", token)
        assert [moorage(line).stderr for line in READS] == [""] * len(READS)
        assert "Only an admin" in moorage("token list", 1).stderr
        moorage("token revoke wall", 1)

    monkeypatch.delenv("MOORAGE_TOKEN")
    moorage("token revoke wall")
    monkeypatch.setenv("MOORAGE_TOKEN", made["viewer"])
    said = moorage("status", 2).stderr
    assert ("has been revoked" in said, made["viewer"].strip() in said) == (True, False)
