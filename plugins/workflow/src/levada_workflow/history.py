"""What earlier runs of a workflow mean for this one."""

from typing import Any

from levada.errors import JobError, LevadaError
from levada_engine import Journal


def run_to_resume(
    journal: Journal, job: str, fingerprint: str, wanted: str | None
) -> dict[str, Any] | None:
    """None if there is only a new run to start."""
    same = journal.runs(1, job=job, id=wanted, fingerprint=fingerprint)
    newest = journal.runs(1, job=job, id=wanted)
    if same and same[0]["status"] == "running":
        raise LevadaError(f"run {same[0]['id']} of this workflow is still going.")
    if same and (same[0]["status"] != "succeeded" or journal.is_untold(same[0]["id"])):
        return journal.run(same[0]["id"])
    if newest and newest[0]["status"] in ("failed", "interrupted"):
        raise JobError(
            f"the parameters have changed since run {newest[0]['id']}, so that run cannot be "
            "resumed. Undo the change, or run the workflow anew without --resume."
        )
    if same:
        raise JobError(f"there is nothing to resume: run {same[0]['id']} succeeded.")
    return None


def warnings_of_starting_over(journal: Journal, job: str, fingerprint: str) -> list[str]:
    return [
        f"Run {run['id']} of this workflow did not finish. This run starts over, also with the "
        "tasks that succeeded; --resume would have skipped them."
        for run in journal.runs(1, job=job, fingerprint=fingerprint)
        if run["status"] in ("failed", "interrupted")
        and journal.runs(1, parent=run["id"], status="succeeded")
    ]
