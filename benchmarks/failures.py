"""The cost and the yield of headroom. `benchmarks.operations` times fences and maintenance."""

import sys
from random import Random

import orjson

from benchmarks import workloads
from benchmarks.measure import report, timed
from moorage.embedded.engine import Engine
from moorage.model.memory import tune_collector
from moorage.prediction.survival import survival

NODES, MEMBERS = 5000, 40_000


def keeping(scope="node", failures=1):
    return {"type": "configure", "headroom": {"scope": scope, "failures": failures}}


def vms(count, share_apart, seed=1, **fields):
    """Mixed sizes, of which that share are pairs that must run apart."""
    random, found = Random(seed), []
    for n in range(count):
        cores = random.choice([2, 2, 4, 4, 8, 16])
        size, tag = workloads.size(cores, cores * random.choice([2, 4])), f"g{n // 2}"
        apart = {"tags": [tag], "rules": [{"kind": "anti_affinity", "tag": tag}]}
        is_apart = n // 2 % 100 < 100 * share_apart
        found.append(workloads.place(f"v{n}", size, **fields, **(apart if is_apart else {})))
    return found


def run(engine, commands):
    for line, record in enumerate(commands, 1):
        engine.read(record, line)


def pool_of(commands):
    run(engine := Engine(), map(orjson.dumps, commands))
    return engine


def yields():
    for count in 4, 10, 40:
        shares = []
        for seed in range(3):
            work = vms(25 * count, 0.2, seed, wait=False)
            engine = pool_of([keeping(), *workloads.nodes(count, workloads.size(64, 256)), *work])
            booked = engine.pools["default"].placer.state.usage["default"]["cpu"]
            shares.append(f"{booked / (64_000 * (count - 1)):.1%}")
        report(f"booked of n - 1 nodes' CPU, n = {count}", ", ".join(shares))


def rates():
    nodes = workloads.nodes(NODES)
    cases = [
        ("plain", workloads.plain(MEMBERS), [keeping(), keeping("rack"), keeping("zone")]),
        ("a fifth in anti-affine pairs", vms(MEMBERS, 0.2), [keeping()]),
        ("all in anti-affine tens", workloads.anti_affine(MEMBERS), [keeping()]),
    ]
    for name, work, settings in cases:
        records, plain = [*map(orjson.dumps, work)], None
        for setting in {"type": "configure"}, *settings:
            engine = pool_of([setting, *nodes, workloads.place("warm", workloads.size(1))])
            rate = MEMBERS / timed(run, engine, records)[1]
            plain, placer = plain or rate, engine.pools["default"].placer
            assert not placer.state.pending
            seconds = timed(survival, placer.selector)[1]
            figures = f"{rate:,.0f} a second ({rate / plain:.0%}); status {1000 * seconds:.0f} ms"
            report(f"{name}, headroom {setting.get('headroom', {}).get('scope', 'off')}", figures)


if __name__ == "__main__":
    tune_collector()
    for part in yields, rates:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
