"""The promises of a reader."""

import os

from levada_devkit.conformance import stand_ins
from levada_devkit.conformance.resuming import require_resumable
from levada_devkit.conformance.samples import Record, difference
from levada_devkit.conformance.suite import (
    Options,
    require,
    require_failure,
    require_same,
    require_success,
)
from levada_devkit.conformance.tabular import FEW, MANY, TabularSuite
from levada_toolkit.options import options_of


class ReaderSuite(TabularSuite):
    kind = "reader"

    def source(self, records: list[Record]) -> Options:
        """Store the records, without the plugin's help, and give the options that read them."""
        raise NotImplementedError

    def damaged(self, records: list[Record]) -> Options:
        """Optional: like `source`, but it breaks off, or refuses and repeats `self.secret`."""
        raise NotImplementedError

    def promise_values(self) -> None:
        """Awkward values arrive unchanged."""
        self._require_read(self._records(FEW))

    def promise_no_rows(self) -> None:
        """A source without records is a success."""
        self._require_read([])

    def promise_many_rows(self) -> None:
        """Every record arrives once, in order."""
        self._require_read(self._records(MANY))

    def promise_resume(self) -> None:
        """Resuming from each checkpoint loses no record and repeats none."""
        records = self._records(FEW)
        require_resumable(self, self._step(self.source(records)), self.expected(records))

    def promise_any_storage(self) -> None:
        """A file is read through the context, so that it may be on any storage."""
        records = self._records(FEW)
        report, found = self.collect(self._remote_step(records))
        require_success(report)
        require_same(self.expected(records), found)

    def promise_lost_connection(self) -> None:
        """A file that breaks off half way fails the run."""
        report, found = self.collect(self._remote_step(self._records(FEW), stand_ins.BREAKING))
        require_failure(report, f"the storage failed after {len(found)} records")

    def promise_damage(self) -> None:
        """A damaged source fails the run."""
        records = self._records(FEW)
        report, found = self.collect(self._step(self.damaged(records)))
        intact = not difference(self.expected(records), found)
        require(not intact, "`damaged` gave a source that could be read in full")
        require_failure(report, f"only {len(found)} of {FEW} records came")

    def _applies(self, promise: str) -> bool:
        if promise == "damage":
            return self._overrides("damaged")
        takes_path = "path" in options_of(self.tested)
        return takes_path or promise not in ("any_storage", "lost_connection")

    def _step(self, options: Options) -> Options:
        return {"name": "source", "read": self.name} | self.options() | options

    def _remote_step(self, records: list[Record], host: str = "sound") -> Options:
        step = self._step(self.source(records))
        return step | {"path": f"{stand_ins.NAME}://{host}/{os.fspath(step['path'])}"}

    def _require_read(self, records: list[Record]) -> None:
        report, found = self.collect(self._step(self.source(records)))
        require_success(report)
        require_same(self.expected(records), found)
