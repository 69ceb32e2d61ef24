"""Balancing, the failover check and advice on more nodes, on 5,000 nodes."""

from benchmarks import workloads
from benchmarks.measure import percentiles, report, timed
from moorage.migration.goals.balance import balance
from moorage.model.plan_requests import ForFailover
from moorage.prediction.failover import check_failover
from moorage.scheduling.more_nodes import more_nodes
from moorage.search.sandbox import Sandbox

NODES, MEMBERS = 5000, 60_000


def balancing():
    with Sandbox(workloads.placer_after(workloads.lopsided(NODES, MEMBERS)).selector) as box:
        before = box.unevenness()
        _, seconds = timed(balance, box, MEMBERS)
        change = f"unevenness {before:.4f} to {box.unevenness():.4f}"
        report("balance", f"{change} in {len(box.steps):,} moves, {seconds:.1f} s")


def failover():
    commands = workloads.nodes(NODES) + workloads.anti_affine(MEMBERS)
    selector = workloads.placer_after(commands).selector
    for scope in ("node", "rack"):
        answer, seconds = timed(check_failover, selector, ForFailover(scope=scope))
        domains, failures = answer.domains, answer.failures
        report(f"failover by {scope}", f"{len(failures)} of {domains:,} fail, {seconds:.1f} s")


def advice():
    large = workloads.size(64)
    full = [workloads.adopt(f"on{n}", n, large) for n in range(NODES)]
    apart = {"tags": ["x"], "rules": [{"kind": "anti_affinity", "tag": "x"}]}
    waiting = [
        workloads.place("one plain member", large),
        workloads.place("one anti-affine member", large, **apart),
        workloads.place("an anti-affine gang of ten", large, count=10, **apart),
    ]
    settings = {"type": "configure", "make_room": False}
    placer = workloads.placer_after([settings, *workloads.nodes(NODES), *full, *waiting])
    for command in waiting:
        request = placer.state.requests[command["id"]]
        seconds = [
            timed(more_nodes, placer.selector, request, request.need())[1] for _ in range(1000)
        ]
        report(f"advice for {request.id}", percentiles(seconds))


if __name__ == "__main__":
    balancing()
    failover()
    advice()
