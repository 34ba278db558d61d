"""The promises of a reader."""

import os
from functools import partial

from levada_devkit.conformance import stand_ins
from levada_devkit.conformance.observing import observed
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
from levada_toolkit.file_reader import FileReader
from levada_toolkit.options import build, options_of


class ReaderSuite(TabularSuite):
    kind = "reader"
    nests = False

    def source(self, records: list[Record]) -> Options:
        """Store the records, without the plugin's help, and give the options that read them."""
        raise NotImplementedError

    def damaged(self, records: list[Record]) -> Options:
        """Optional: like `source`, but it breaks off, or refuses and repeats `self.secret`."""
        raise NotImplementedError

    def add(self, records: list[Record]) -> None:
        """Optional: add these records to the source that `source` has made."""
        raise NotImplementedError

    def another(self, records: list[Record]) -> Options:
        """Optional: like `source`, but a second one beside it, such as another topic or table."""
        raise NotImplementedError

    def promise_values(self) -> None:
        """Awkward values arrive unchanged."""
        self._require_read(self._records(FEW))

    def promise_nested(self) -> None:
        """Objects and arrays arrive unchanged."""
        records = self._nested_records()
        report, found = self.collect(self._step(self.source(records)))
        require_success(report)
        self._require_nested(records, found)

    def promise_no_rows(self) -> None:
        """A source without records is a success."""
        self._require_read([])

    def promise_many_rows(self) -> None:
        """Every record arrives once, in order, and what the reader says of them is true."""
        with observed(self.name):
            self._require_read(self._records(MANY))

    def promise_incremental(self) -> None:
        """Reading from a cursor includes that cursor, and later runs bring only what is new."""
        records = self._records(FEW)
        if "id" not in self.expected(records)[0]:
            return  # The kit knows no cursor in its records.
        start, end = FEW // 3, 2 * FEW // 3 if self._overrides("add") else FEW
        step = self._delta(self.source(records[:end]), start=records[start]["id"])
        self._require_new(step, records[start:end], f"from the id {records[start]['id']} on")
        if end < FEW:
            self.add(records[end:])
        self._require_new(step, records[end:], "in the next run")

    def promise_selections(self) -> None:
        """Two sources differ in what they `select`, so that each has a cursor of its own."""
        require(self._overrides("another"), "the suite needs `another`, to try `selects`")
        records = self._records(FEW)
        older, newer = records[: FEW // 2], records[FEW // 2 :]
        first, second = self.source(newer), self.another(older)
        readers = [build(self.tested, self.options() | each) for each in (first, second)]
        one, other = (reader.selects() for reader in readers)
        require(one is None or one[:2] != other[:2], f"both select {one and one[:2]}")
        if "id" in self.expected(records)[0]:
            self._require_new(self._delta(first), newer, "from the first source")
            report, found = self.collect(self._delta(second))
            # Other `filters` may be an edit of the job, so the engine stops to ask.
            if not (one and one.source == other.source and report.exit_code == 2):
                require_success(report)
                require_same(self.expected(older), found, "from the second source")

    def promise_rerun(self) -> None:
        """Unless it `is_piped`, a second reading gives the same, and a version tells a change."""
        records, versions = self._records(FEW), list[object]()
        options = self.source(given := records[: FEW // 2])
        if build(self.tested, self.options() | options).is_piped:
            return
        step = self._step(options)
        with observed(self.name, versions):
            self.run(step, stand_ins.last_target(fails=True))
            if self._overrides("add"):
                self.add(records[FEW // 2 :])
                given = records
            before = set(versions)
            versions.clear()
            report, found = self.collect(step)
        require_success(report)
        require_same(self.expected(given), found, "when a failed run is run again")
        is_told = given is not records or None in before or before != set(versions)
        require(is_told, f"records were added, and the versions are still {before}")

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
        takes_path = "path" in options_of(self.tested)
        # What the toolkit does for every file format need not be tried with each.
        own = partial(self._defines, besides=FileReader)
        conditions = {
            "damage": self._overrides("damaged"),
            "nested": self.nests,
            "any_storage": takes_path,
            "lost_connection": takes_path,
            "incremental": own("read", "splits", "unterminated_for") or self._overrides("add"),
            "rerun": own("read", "splits") or self._overrides("add"),
            "selections": own("selects") or self._overrides("another"),
        }
        return conditions.get(promise, True)

    def _delta(self, options: Options, **more: object) -> Options:
        step = self._step(options)
        return step | {"incremental": step.get("incremental", {}) | {"field": "id"} | more}

    def _require_new(self, step: Options, records: list[Record], when: str) -> None:
        report, found = self.collect(step)
        require_success(report)
        require_same(self.expected(records), found, when)

    def _step(self, options: Options) -> Options:
        return {"name": "source", "read": self.name} | self.options() | options

    def _remote_step(self, records: list[Record], host: str = "sound") -> Options:
        step = self._step(self.source(records))
        return step | {"path": f"{stand_ins.NAME}://{host}/{os.fspath(step['path'])}"}

    def _require_read(self, records: list[Record]) -> None:
        report, found = self.collect(self._step(self.source(records)))
        require_success(report)
        require_same(self.expected(records), found)
