"""Looks at a job without writing: its records and its mistakes."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from levada.contract import Form
from levada.errors import JobError, suggest
from levada.secrets import redact
from levada.shape import Incremental
from levada_engine.jobs.graph import Link, upstream
from levada_engine.jobs.mapping import Job
from levada_engine.report import Report
from levada_engine.running import checks
from levada_engine.running.ledger import Ledger
from levada_engine.running.looking import looking
from levada_engine.running.records import Loader, Records, Spooled, without_position
from levada_toolkit.columns import empty_batch
from levada_toolkit.forms import present
from levada_toolkit.threads import ordered_map


class Sample:
    """One table's settled records; it can be read again and again."""

    def __init__(self, records: Records, form: Form, report: Report, ledger: Ledger) -> None:
        self._records, self._form, self.report, self._ledger = records, form, report, ledger
        self.rows = records.rows
        self.own_schema = without_position(empty_batch(records.schema)).schema  # In source form.
        self.schema = present(empty_batch(self.own_schema), form).schema

    @property
    def size(self) -> int:
        """In bytes, about."""
        if isinstance(self._records, Spooled):
            return self._records.size
        return sum(batch.nbytes for batch in self._records)

    def loaders(self) -> Iterator[Loader]:
        return self._records.loaders()

    def in_form(self, form: Form) -> "Sample":
        return Sample(self._records, form, self.report, self._ledger)

    @property
    def first_reject(self) -> str | None:
        first = self._ledger.first
        return first and f"{first.position}: {first.reason}"

    @property
    def remarks(self) -> list[str]:
        """What reading noted, for a person."""
        report = self.report
        rejected = [f"{report.rejected:,} rejected and left out, first {self.first_reject}"]
        return [
            redact(line) for line in report.notes + report.warnings + rejected[: report.rejected]
        ]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return ordered_map(
            lambda load: present(without_position(load()), self._form), self._records.loaders()
        )


@contextmanager
def sample_job(
    job: Job, step: str | None, table: str | None, limit: int | None, form: Form
) -> Iterator[dict[str, Sample]]:
    """The output of `step`; for a target, or with no step, what a target would get."""
    if step is not None and step not in job.steps:
        raise JobError(f'there is no step "{step}". {suggest(step, job.steps)}')
    steps = list(job.steps.values())
    chosen = job.steps[step] if step else next((s for s in steps if s.kind == "writer"), steps[-1])
    link = chosen.sources[0] if chosen.kind == "writer" else Link(chosen.name)
    with looking(job, limit) as (scope, flow, ledger):
        checks.check_components(scope, targets=False)
        tables = flow.tables(link._replace(part=table or link.part))
        for source in (each for each in upstream(chosen, job.steps) if each.kind == "reader"):
            for name, reader in flow.readers(source.name).items():
                if isinstance(reader.incremental, Incremental):  # For its `start`.
                    from levada_engine.state.by_cursor import CursorIncrement

                    context = scope.contexts[source.name]
                    flow.increments[source.name, name] = CursorIncrement(
                        reader, name, context, ledger
                    )
        found = {
            name: Sample(flow.records(link, name), form, scope.report, ledger) for name in tables
        }
        scope.report.add_up()
        yield found


def check_job(job: Job, connect: bool) -> Report:
    with looking(job) as (scope, _, _):
        checks.check_components(scope)
        if not job.request.skims:
            checks.check_fields(scope)
        if connect:
            checks.check_connections(scope)
        checks.check_keys(scope, connect)
    scope.report.run, scope.report.status = None, "succeeded"
    scope.report.uses, scope.report.runs_alone = sorted(job.uses), job.runs_alone
    scope.report.placeholders = sorted(map(list, job.taken))
    scope.report.credential_params = job.credential_params
    return Report.from_dict(scope.report.to_dict())
