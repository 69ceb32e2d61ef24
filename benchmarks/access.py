"""What checking access costs: the same placements over HTTP, as the owner and as a member.

The owner's commands pass no rule, and a member's pass them all. The clock is the server's processor
time, and the two take turns, so that other load bears on both alike.
"""

import re
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import orjson
import psutil

from benchmarks import workloads
from benchmarks.measure import report
from moorage.model.principals import digest_of, new_secret
from moorage_schemas.commands.tokens import ACCESS_POOL
from tests.stack import Process
from tests.stack.services import MOORAGE

NODES, MEMBERS, ARRAY, ROUNDS = 5000, 10_000, 1000, 15


def main():
    secrets = {"owner": new_secret(), "member": new_secret()}
    with TemporaryDirectory() as folder:
        words = [MOORAGE, "serve", "--port", "0", "--token", secrets["owner"]]
        serve = Process([*words, "--data", f"{folder}/moorage.db"], Path(folder, "serve.log"))
        serve.start()
        try:
            address = re.compile(r"http://[\d.]+:\d+(?=\s)")
            serve.wait_for(lambda: address.search(serve.output()))
            with httpx.Client(base_url=address.search(serve.output())[0], trust_env=False) as http:
                costs = measure(http, psutil.Process(serve.pid), secrets)
        finally:
            serve.kill()
    for name, each in costs.items():
        report(name, f"{median(each) * 1e6:.1f} µs a command")
    ratios = (owner / member for owner, member in zip(*costs.values(), strict=True))
    report("a member's rate", f"{median(ratios):.1%} of the owner's")


def measure(http, server, secrets):
    def send(sender, commands):
        headers = {"authorization": f"Bearer {secrets[sender]}", "content-type": "application/json"}
        for start in range(0, len(commands), ARRAY):
            body = orjson.dumps(commands[start : start + ARRAY])
            answer = http.post("/v1/commands", content=body, headers=headers, timeout=120)
            if b'"rejected"' in answer.raise_for_status().content:
                raise SystemExit(f"A command was rejected: {answer.text[:300]}")

    token = {"type": "token", "id": "ci", "role": "member", "tenant": "red", "pool": ACCESS_POOL}
    send("owner", [token | {"digest": digest_of(secrets["member"].encode())}])
    send("owner", list(workloads.nodes(NODES)))
    places = [each | {"tenant": "red"} for each in workloads.plain(MEMBERS)]
    commands = places + list(map(workloads.release, places))
    costs = {name: [] for name in secrets}
    for number in range(ROUNDS):
        for name in sorted(secrets, reverse=bool(number % 2)):
            before = sum(server.cpu_times()[:2])
            send(name, commands)
            costs[name].append((sum(server.cpu_times()[:2]) - before) / len(commands))
    return costs


if __name__ == "__main__":
    main()
