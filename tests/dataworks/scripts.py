"""Builds scripts of both dialects, and runs them."""

import json
from pathlib import Path

import levada_engine


def dataworks(reader, writer, **setting):
    """Each end is a plugin's name and its parameters."""
    ends = {"reader": reader, "writer": writer}
    steps = [
        {"stepType": name, "parameter": parameter, "name": role.title(), "category": role}
        for role, (name, parameter) in ends.items()
    ]
    return {"type": "job", "version": "2.0", "steps": steps, "setting": setting}


def datax(reader, writer, **setting):
    ends = {"reader": reader, "writer": writer}
    content = {role: {"name": name + role, "parameter": p} for role, (name, p) in ends.items()}
    return {"job": {"setting": setting, "content": [content]}}


def save(script):
    Path("job.json").write_text(script if isinstance(script, str) else json.dumps(script, indent=1))
    return "job.json"


def run(script, params=None, **request):
    return levada_engine.run(save(script), params, **request)


def columns(*listed):
    """From `name:type`, or a bare name."""
    return [
        dict(zip(("name", "type"), c.split(":"), strict=True)) if ":" in c else c for c in listed
    ]


def constants(*values, count=1):
    listed = [v if isinstance(v, dict) else {"value": v} for v in values]
    return "stream", {"column": listed, "sliceRecordCount": count}


PRINT = ("stream", {"path": ".", "fileName": "printed"})


def printed():
    return [line.split("\t") for line in Path("printed").read_text().splitlines()]


def reasons(report):
    return [reject["reason"] for reject in levada_engine.rejects(report.run)]
