"""Times object storage beside a bare script on each SDK: `python -m tests.bench.storage`.

Levada's time on local files is the cost of the format and of starting up. It is taken off its time
on the store, and what is left is compared with the bare script, whose start-up is taken off too.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.storage.servers import PROVIDERS, serving

ROOT = Path(__file__).parents[2]
LEVADA = Path(sys.executable).with_name("levada")
GOAL = 1.5
BARE = """
import sys
from pathlib import Path
from tests.storage.servers import PROVIDERS
scheme, endpoint, action, prefix, folder = sys.argv[1:]
if action == "put":
    store = PROVIDERS[scheme](endpoint)
    for path in sorted(Path(folder).iterdir()):
        with path.open("rb") as file:
            store.put(prefix + path.name, file)
elif action == "get":
    store = PROVIDERS[scheme](endpoint)
    for key in store.keys(prefix):
        with Path(folder, key.removeprefix(prefix)).open("wb") as file:
            store.get(key, file)
"""


def timed(*command):
    """Seconds, and peak memory in MB."""
    began = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            output.seek(0)
            sys.exit(output.read().decode())
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def copy(folder, source, target):
    job = folder / "job.json"
    job.write_text(json.dumps({"steps": [{"read": "csv", **source}, {"write": "csv", **target}]}))
    return timed(LEVADA, "run", job)


def make_input(path, rows):
    """Rows of 100 bytes."""
    draw = random.Random(1)
    with path.open("w") as file:
        file.write("id,text\n")
        file.writelines(f"{10**9 + n},x{draw.randbytes(44).hex()[1:]}\n" for n in range(rows))


def one_round(provider, folder, name, split):
    """For each direction: Levada on the store, on local files, and the bare script's transfer."""
    source, back = folder / "in.csv", folder / "back.csv"
    local, fetched = folder / "local", folder / "fetched"
    fetched.mkdir()
    with serving(provider) as port:
        endpoint = f"http://127.0.0.1:{port}{provider.path}"
        remote = {"storage": {"endpoint": endpoint, **provider.credentials}}
        url = f"{provider.scheme}://lake/levada/"
        bare = sys.executable, "-c", BARE, provider.scheme, endpoint
        idle = timed(*bare, "nothing", "", "")[0]
        up_local = copy(folder, {"path": str(source)}, {"path": f"{local}/{name}", **split})
        up = copy(folder, {"path": str(source)}, {"path": url + name, **remote, **split})
        up_bare = timed(*bare, "put", "bare/", local)[0] - idle
        down_local = copy(folder, {"path": str(local)}, {"path": str(back)})
        back.unlink()
        down = copy(folder, {"path": url, **remote}, {"path": str(back)})
        down_bare = timed(*bare, "get", "levada/", fetched)[0] - idle
    subprocess.run(["cmp", source, back], check=True)
    subprocess.run(["diff", "-rq", local, fetched], check=True)
    objects = len(os.listdir(local))
    back.unlink()
    shutil.rmtree(local)
    shutil.rmtree(fetched)
    return {
        "up": (objects, *up, up_local[0], up_bare),
        "down": (objects, *down, down_local[0], down_bare),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemes", nargs="*", default=list(PROVIDERS))
    parser.add_argument("--mb", type=int, default=1000, help="the large object's size; 0 for none")
    parser.add_argument("--objects", type=int, default=1000, help="small objects; 0 for none")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    os.environ["DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA"] = "true"
    workloads = (
        (options.mb * 10_000, "large.csv", {}),
        (options.objects * 19, "{part}.csv", {"max_file_mb": 0.00205}),
    )
    print("store way   objects  levada s  peak MB  local s  bare s  ratio")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["LEVADA_HOME"] = str(folder / "home")
        for rows, name, split in workloads:
            make_input(folder / "in.csv", rows)
            for scheme in options.schemes if rows else ():
                provider = PROVIDERS[scheme]
                rounds = [one_round(provider, folder, name, split) for _ in range(options.runs)]
                for way in ("up", "down"):
                    columns = zip(*(result[way] for result in rounds), strict=True)
                    objects, levada, peak, local, bare = map(statistics.median, columns)
                    ratio = (levada - local) / bare
                    print(
                        f"{scheme:5} {way:5} {objects:7.0f} {levada:9.2f} {peak:8.0f} {local:8.2f} "
                        f"{bare:7.2f} {ratio:6.2f}{'' if ratio <= GOAL else '  over the goal'}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
