"""What a call does about an earlier run. Mappings, workflows, workers and the monitor all ask."""

from typing import Literal, NamedTuple

# `retry` is `--resume` where a new reading will do as well: a task's, or after a lost worker.
Asked = Literal["run", "resume", "retry", "start over"]
Action = Literal["new", "look", "finish", "replay", "nothing", "wait", "refuse"]
# Files are `touched` if they have their old names and sizes, but other versions.
Input = Literal["same", "touched", "changed", "live", "piped"]


class LastRun(NamedTuple):
    id: str
    status: Literal["running", "unfinished", "succeeded"]
    left: str = ""  # The targets that it has changed, in words.
    would_double: bool = False  # Whether a new run would deliver to one of them again.
    same_job: bool = True
    same_params: bool = True
    same_dates: bool = True
    same_credentials: bool = True
    same_account: bool = True  # False if a source's credential has changed, as it may be another.
    is_logged: bool = False  # Whether each target that it changed can tell by records what it has.
    input: Input = "live"
    is_delivered: bool = False  # Whether every target is seen to hold what it committed.
    hit_reject_limit: bool = False
    replayable: bool = True
    needs_one_read: bool = False  # Whether a mirror would get pages of two moments.
    superseded_by: str = ""  # A later run of the same job, which succeeded.


class Facts(NamedTuple):
    asked: Asked
    last: LastRun | None = None

    @property
    def needs_telling(self) -> bool:
        """Whether the user may wonder what becomes of an earlier run."""
        is_left = bool(self.last and self.last.status == "unfinished" and self.last.left)
        return self.asked == "resume" or (is_left and self.asked != "retry")

    @property
    def needs_logs(self) -> bool:
        """Whether even a lone transaction has to look into its target's logs."""
        last = self.last
        return bool(last and last.status == "unfinished" and last.would_double and last.is_logged)


class Decision(NamedTuple):
    """`finish` reads the source anew under the last run's id; `replay` takes its spool.

    Either way, and in a `new` run too, each target gets only what an unfinished load has not
    given it already. To `look` is a new run that also goes by the targets' last finished load.
    """

    action: Action
    why: str

    def foreseen(self, facts: Facts) -> dict[str, str]:
        """For the `details` of a check: also the earlier run, if the user may wonder about it."""
        run = facts.last.id if facts.last and facts.needs_telling else ""
        return {"action": self.action, "why": self.why, "run": run}


def decide(facts: Facts) -> Decision:
    asked, last = facts
    if asked == "start over":
        left = f"Run {last.id} left {last.left}. " if last and last.left else ""
        return Decision(
            "new", f"{left}This run starts over: --start-over delivers every record anew."
        )
    if last is None and asked == "resume":
        return Decision("look", "The run to resume is not known here, but its targets may know it.")
    if last is None:
        return Decision("new", "No run of this job is unfinished here.")
    if asked == "run" or (asked == "retry" and last.status == "unfinished" and _obstacle(last)):
        return _plain(last)
    if last.status == "running":
        return Decision("wait", f"run {last.id} of this job is still going.")
    if last.status == "succeeded":
        return _after_success(last, asked)
    if last.superseded_by:
        why = f"run {last.superseded_by} has succeeded since run {last.id}, so there is nothing"
        return Decision("refuse", f"{why} to resume. To load anew, leave out --resume.")
    if not (last.same_job and last.same_params):
        return _cannot_resume(last, "the job or its parameters have")
    if last.input == "changed" and not last.is_delivered:
        return _cannot_resume(last, "the job's input has")
    if why := _why_read_anew(last):
        return Decision("finish", f"Run {last.id} reads its source anew, as {why}.")
    return Decision("replay", f"Run {last.id} goes on with what it has read.")


def _why_read_anew(last: LastRun) -> str:
    if not (last.same_credentials and last.same_account):
        return "a credential has changed"
    if last.input == "touched" and not last.is_delivered:
        return "its input may have changed"
    if last.needs_one_read and last.input == "live":
        return "only an unbroken read shows what has been deleted"
    return "" if last.replayable else "it has no spool"


def _obstacle(last: LastRun) -> bool:
    """To replaying it: that would fail the same way, or deliver what is out of date."""
    changed = last.input in ("touched", "changed") or not (last.same_job and last.same_dates)
    return changed or last.hit_reject_limit


def _plain(last: LastRun) -> Decision:
    if last.status != "unfinished" or last.superseded_by:
        return Decision("new", "No run of this job is unfinished.")
    if not last.would_double:
        return Decision("new", f"Run {last.id} did not finish, but a new run doubles nothing.")
    if not (last.same_params and last.same_dates):
        return Decision("new", f"Run {last.id} did not finish, but had other parameters or dates.")
    if last.is_logged and not (last.same_job and last.same_account):
        what = "a source's credential" if last.same_job else "the job"
        return Decision(
            "new",
            f"Run {last.id} left {last.left}, but {what} has changed since. "
            "Each target tells by its records whether this is the same load.",
        )
    return Decision(
        "finish",
        f"Run {last.id} left {last.left}, so this call finishes it and delivers no record again. "
        "--start-over would deliver all of them anew.",
    )


def _after_success(last: LastRun, asked: Asked) -> Decision:
    """The call to be resumed may have died before the journal heard of it, or there was none."""
    done = Decision("nothing", f"Run {last.id} has done this already, so nothing was loaded.")
    if asked == "retry":
        return done
    is_same = last.same_job and last.same_params and last.same_dates
    if not is_same or last.input in ("touched", "changed"):
        return Decision("new", f"Run {last.id} succeeded, and was for other records.")
    if last.input == "same" and last.is_delivered:
        return done
    if last.input == "same" or not last.would_double:
        return Decision("new", f"Run {last.id} succeeded, and a new run doubles nothing.")
    return Decision(
        "refuse",
        f"there is nothing to resume: run {last.id} of this job succeeded. "
        "To load its source once more, leave out --resume.",
    )


def _cannot_resume(last: LastRun, what: str) -> Decision:
    why = f"{what} changed since run {last.id}, so that run cannot be resumed."
    return Decision("refuse", f"{why} Without --resume, each target gets what it is missing.")
