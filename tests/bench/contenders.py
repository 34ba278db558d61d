"""The command with which each tool moves SOURCE to TARGET."""

import json
import platform
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.bench.measure import LEVADA, ROOT

_DLT = "dlt[postgres,parquet,sqlalchemy] adbc-driver-postgresql adbc-driver-sqlite connectorx"
_PACKAGES = {
    "dlt": f"{_DLT} pandas python-calamine pymysql".split(),
    "dlt-lakes": ["dlt[deltalake,pyiceberg,parquet]"],
    "sling": [f"sling-linux-{'arm64' if platform.machine() == 'aarch64' else 'amd64'}"],
}
_PAGING = {
    "cursor": "{type: cursor, cursor_path: next, cursor_param: cursor}",
    "numbered": "{type: page}",
}


@cache
def environment(peer):
    folder = ROOT / ".tools" / "bench" / peer
    if not folder.exists():
        subprocess.run(["uv", "venv", "-q", folder], check=True)
    install = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", folder]
    subprocess.run([*install, *_PACKAGES[peer]], check=True)
    return folder


def job(*steps):
    """The command that runs these steps."""
    Path("job.json").write_text(json.dumps({"steps": steps}))
    return [LEVADA, "run", "job.json"]


def levada(source, target, upsert=False, paginate=True):
    command = [LEVADA, "copy", source, target]
    if source.startswith("http"):
        command += ["-r", f"paginate={_PAGING[source.rpartition('/')[2]]}"] * paginate
    elif "://" in source:
        command += ["--source-table", "orders"]
    if target.startswith("http"):
        command += ["-w", "batch_size=250", "-w", "concurrency=8"]
    elif "://" in target or target.endswith(".duckdb"):
        command += ["--table", "orders"]
    return command + (["--mode", "upsert", "--key", "id"] if upsert else [])


def floor(source, target, upsert=False):
    return [sys.executable, ROOT / "tests/bench/floor.py", source, target, *["upsert"] * upsert]


def dlt(source, target, upsert=False):
    python = environment("dlt") / "bin" / "python"
    return [python, ROOT / "tests/bench/with_dlt.py", source, target, *["upsert"] * upsert]


def sling(source, target, upsert=False):
    program = next(
        p for p in environment("sling").rglob("sling*") if p.is_file() and p.stat().st_size > 10**7
    )
    program.chmod(0o755)

    def end(flag, name_flag, place):
        if "://" not in place:
            return [name_flag, f"file://{place}"]
        scheme = place.partition(":")[0]
        schema = {"postgresql": "public", "sqlite": "main"}.get(scheme, place.rpartition("/")[2])
        url = {"postgresql": f"{place}?sslmode=disable", "sqlite": place.replace("////", "///")}
        return [
            flag,
            url.get(scheme, place.replace("mysql:", "mariadb:")),
            name_flag,
            f"{schema}.orders",
        ]

    command = [
        program,
        "run",
        *end("--src-conn", "--src-stream", source),
        *end("--tgt-conn", "--tgt-object", target),
    ]
    if source.endswith(".jsonl"):
        command += ["--src-options", '{"flatten": true}']
    if source.endswith(".xlsx"):
        command += ["--src-options", '{"sheet": "orders"}']
    if upsert:
        return [*command, "--mode", "incremental", "--primary-key", "id"]
    return ["env", "SLING_DIRECT_INSERT=true", *command]


CONTENDERS = {"levada": levada, "floor": floor, "dlt": dlt, "sling": sling}
