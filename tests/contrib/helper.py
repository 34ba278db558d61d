from pathlib import Path

import levada_engine
from levada_toolkit.paths import decode


def loaded(step):
    levada_engine.run({"steps": [step, {"write": "json", "path": "loaded.json"}]})
    return decode(Path("loaded.json").read_bytes())
