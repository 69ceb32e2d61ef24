"""Requests generated from the OpenAPI document meet no server error, and get what it promises."""

import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.seeds import seeds


def test_schemathesis_finds_no_fault(serve, tmp_path):
    served, signed = serve("--token", "sesame").url, {"Authorization": "Bearer sesame"}
    commands = [{"type": "node", "id": "0", "capacity": {"cpu": 4}}]
    commands += [{"type": "place", "id": name, "resources": {"cpu": 3}} for name in "01"]
    httpx.post(f"{served}/v1/commands", json=commands, headers=signed, timeout=90, trust_env=False)
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{served}/openapi.json"),
            "--checks=not_a_server_error,status_code_conformance,response_schema_conformance",
            "--header=Authorization: Bearer sesame",
            "--exclude-path=/v1/events",  # a stream never ends
            "--exclude-path=/v1/events/page",  # it waits for the next event
            *("--phases=fuzzing", "--seed=1", "--generation-database=none"),
            f"--max-examples={len(seeds(10))}",
            "--suppress-health-check=all",
            "--request-timeout=60",  # the first search loads its kernels
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
