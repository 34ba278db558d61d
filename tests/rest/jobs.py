"""Runs REST steps against JSON Lines files in the working folder."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import levada_engine


def load(url, request=None, **options):
    target = {"write": "json", "path": "out.jsonl", "overwrite": True}
    job = {"name": "load", "steps": [{"read": "rest", "url": url} | options, target]}
    return levada_engine.run(job, check=False, **request or {})


def loaded():
    return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


def ids(url, **options):
    report = load(url, **options)
    assert report.status == "succeeded", report.error
    return [record["id"] for record in loaded()]


def failure(url, **options):
    report = load(url, **options)
    assert (report.status, report.exit_code) == ("failed", 1)
    assert not Path("out.jsonl").exists()
    return report.error


def send(records, url, /, request=None, errors=None, **options):
    if not (request or {}).get("resume"):
        Path("in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    steps = [{"read": "json", "path": "in.jsonl"}, {"write": "rest", "url": url} | options]
    job = {"name": "send", "steps": steps, "errors": errors or {}}
    return levada_engine.run(job, check=False, **request or {})


def query(sql, file="shop.db"):
    with closing(sqlite3.connect(file)) as database:
        return database.execute(sql).fetchall()


def files_holding(secret):
    files = [*Path(os.environ["LEVADA_HOME"]).rglob("*"), *Path().rglob("*")]
    return [file for file in files if file.is_file() and secret.encode() in file.read_bytes()]
