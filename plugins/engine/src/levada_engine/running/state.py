"""Where an incremental table's state is kept: in its targets, or else in the journal."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from levada.contract import StateKeeper
from levada.errors import LevadaError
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
        with self.context.blamed():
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
