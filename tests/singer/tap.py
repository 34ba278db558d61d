"""A tap that plays the file named by its setting `play`: {"catalog": ..., "output": ..., ...}.

It notes each call in `play`.calls. An output line is text, or a message. One with `after` is
printed only if that is at least the bookmark of its stream.
"""

import json
import os
import sys
import time

given = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=False))
files = {}
for flag, path in given.items():
    with open(path) as file:
        files[flag[2:]] = json.load(file)
with open(files["config"]["play"], encoding="utf-8") as file:
    play = json.load(file)
if "--discover" in sys.argv and "catalog" in play:
    print(json.dumps({"streams": play["catalog"]}, indent=1))
    sys.exit()
with open(files["config"]["play"] + ".calls", "a") as file:
    private = given["--config"]
    modes = [os.stat(each).st_mode & 0o777 for each in (private, os.path.dirname(private))]
    print(json.dumps(files | {"path": private, "modes": modes, "pid": os.getpid()}), file=file)
if "rotate" in play:
    with open(given["--config"], "w") as file:
        json.dump(files["config"] | play["rotate"], file)

marks = files.get("state", {}).get("bookmarks", {})
for line in play["output"]:
    if isinstance(line, str):
        sys.stdout.write(line)
    elif line.pop("after", 1e9) >= marks.get(line.get("stream"), {}).get("at", 0):
        print(json.dumps(line))
print(f"INFO settings: {files['config']}\n{play.get('log', '')}", file=sys.stderr, flush=True)
sys.stdout.flush()
time.sleep(play.get("sleep", 0))
sys.exit(play.get("exit", 0))
