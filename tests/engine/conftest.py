import json
from pathlib import Path
from textwrap import dedent

import pytest


@pytest.fixture
def save():
    def write(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = isinstance(content, list)
        path.write_text(
            "".join(f"{json.dumps(r)}\n" for r in content)
            if lines
            else dedent(content).lstrip("\n")
        )
        return path

    return write
