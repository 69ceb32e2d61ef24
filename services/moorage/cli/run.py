import sys
import click

@click.command()
@click.argument("file", type=click.File("rb"))
def run(file):
    from moorage.embedded.engine import Engine
    from moorage.model.memory import tune_collector
    tune_collector()
    engine, bad, out = Engine(), False, sys.stdout.buffer
    for n, line in enumerate(file, 1):
        for e in engine.read(line, n):
            out.write(e + b"\n")
            bad |= b'"reason":"invalid"' in e
    sys.exit(bad)
