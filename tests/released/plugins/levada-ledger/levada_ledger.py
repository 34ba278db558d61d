"""A writer that keeps state, written against contract.py of 0.1.0."""

import json
from pathlib import Path

from attrs import frozen

from levada.contract import StateKeeper
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.values import Location


def load(path):
    return json.loads(path.read_bytes()) if path.exists() else {"records": [], "states": {}}


class Change:
    def __init__(self, path):
        self.path, self.records, self.states = path, [], {}

    def commit(self):
        if not (self.records or self.states):
            return
        ledger = load(self.path)
        ledger["records"] += self.records
        ledger["states"] |= self.states
        draft = self.path.with_suffix(".new")
        draft.write_text(json.dumps(ledger, indent=1) + "\n", "utf-8")
        draft.replace(self.path)
        self.records, self.states = [], {}

    def abort(self):
        self.records, self.states = [], {}


@frozen
class LedgerWriter(StateKeeper):
    """Append records, as text, to one JSON file that also holds the job's state."""

    form = "text"
    path: Location = option(help="The file.")

    def begin(self, context):
        return Change(Path(self.path))

    def write(self, transaction, stream):
        for batch in stream:
            transaction.records += batch.to_pylist()

    def read_state(self, context, table, key):
        return load(Path(self.path))["states"].get(f"{table} {key}")

    def write_state(self, transaction, table, key, state):
        transaction.states[f"{table} {key}"] = state


@hookimpl
def levada_writers():
    return {"ledger": LedgerWriter}
