"""The services and the web service, when Redis's name moves to a new primary."""

from moorage.client import BlockingClient
from tests.live.client import node, place
from tests.stack import Redis, Stack
from tests.stack.redis import running
from tests.stack.secured import PASSWORD, redis_users


def test_they_leave_a_demoted_node_and_go_on(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("name")  # short, for a socket's path
    pair = [Redis(folder / each, "--unixsocket", "socket", *redis_users()) for each in "ab"]
    (name := folder / "primary").symlink_to("a/socket")
    with running(*pair) as (old, new), Stack(kafka, old, folder / "services") as stack:
        new.follow(old)
        stack.environment["MOORAGE_REDIS"] = f"unix://moorage:{PASSWORD}@{name}"
        stack.environment["MOORAGE_PARTITIONS"] = "2"
        stack.start(["all"])
        url = stack.start_web(MOORAGE_REDIS=f"unix://reader:{PASSWORD}@{name}")
        with BlockingClient(url, pool="site") as client:
            client.send_many([node("n"), place("before")])
            assert [each["id"] for each in client.items("requests")] == ["before"]

            old.do("FAILOVER")  # pauses writes until the replica has them all
            old.wait_for(new.is_primary)
            new.do("ACL SETUSER", "default", "-psync", "-sync")  # so the old one's reads go stale
            new.do("CLIENT KILL", "TYPE", "replica")
            name.unlink()
            name.symlink_to("b/socket")

            assert client.send_many([place("after")])[0].type == "placed"
            assert {each["id"] for each in client.items("requests")} == {"before", "after"}
        stack["all"].expect_running()
