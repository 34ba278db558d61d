"""The record of runs, attempts and rejects, and the state store of a job that names none."""

from levada_engine.journal.journal import TURNED_AWAY, Journal, new_run_id
from levada_engine.journal.rejects import REJECT_FIELDS
from levada_engine.journal.rows import FoundReject, Run

__all__ = ["REJECT_FIELDS", "TURNED_AWAY", "FoundReject", "Journal", "Run", "new_run_id"]
