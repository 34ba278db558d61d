"""Where an incremental table's state is kept: in its targets, or else in the journal."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from levada.contract import Reader, StateKeeper
from levada.errors import JobError, LevadaError
from levada.shape import Incremental
from levada_engine.jobs.mapping import digest
from levada_engine.journal import Journal
from levada_engine.running.context import StepContext


class Slot(NamedTuple):
    """One target's copy of a state."""

    context: StepContext
    writer: Any
    table: str
    key: str

    def read(self, journal: Journal) -> Any:
        if not isinstance(self.writer, StateKeeper):
            return journal.state(self.key)
        with self.context.attributing():
            return self.writer.read_state(self.context, self.table, self.key)


class TableState:
    def __init__(self, step: str, table: str, slots: Sequence[Slot]) -> None:
        self.step, self.table, self.slots = step, table, slots
        self.old: Any = None
        self.new: Any = None  # Stays None if the state is not to move.

    def lock(self, journal: Journal) -> None:
        if not all(journal.hold(f"state-{digest(slot.key)}") for slot in self.slots):
            raise LevadaError(
                f'another run is already loading "{self.table}" into the same target.'
            )

    def check(self, state: Any, reader: Reader) -> None:
        """A state that another kind of cursor has left would skip records, or repeat them."""
        options = reader.incremental
        wanted = f'the field "{options.field}"' if isinstance(options, Incremental) else "files"
        if not state:
            return
        if "field" in state:
            found = f'the field "{state["field"]}"'
        elif "files" in state:
            found = "files"
        else:  # Set by hand, for whichever field the job has.
            found = "a field" if wanted == "files" else wanted
        if found.lower() != wanted.lower():
            raise JobError(
                f'the state of "{self.table}" goes by {found}, but the job by {wanted}. '
                "`levada state set` gives a field its cursor, and `levada state reset` starts over."
            )

    def read(self, journal: Journal) -> Any:
        slots = self.slots
        states = [slot.read(journal) for slot in slots]
        if any(state != states[0] for state in states):
            raise LevadaError(
                f'the targets of "{self.table}" ({", ".join(slot.context.step for slot in slots)}) '
                "are not at the same point. Finish the failed run with --resume, or start over "
                "with --full-refresh."
            )
        return states[0]
