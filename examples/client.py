"""Add two nodes, place a pair of members apart, and release them.

Start `moorage serve`, or set MOORAGE_URL, and run `python examples/client.py`.
"""

import sys

from moorage.client import BlockingClient, MoorageError


def main() -> None:
    with BlockingClient(pool="client-example") as client:
        capacity = {"cpu": 8, "memory": "32Gi"}
        client.send_many({"type": "node", "id": name, "capacity": capacity} for name in "ab")

        apart = {"kind": "anti_affinity", "tag": "web"}
        size = {"cpu": 2, "memory": "4Gi"}
        for member in client.place("web", size, count=2, tags=["web"], rules=[apart]):
            print(f"{member.id}/{member.index} runs on {member.node}")

        print(client.send({"type": "release", "id": "web"}).type)


if __name__ == "__main__":
    try:
        main()
    except MoorageError as error:
        sys.exit(str(error))
