"""Which tables pass each step of a mapping, and where they come from."""

from collections.abc import Iterator, Mapping

from levada.contract import Reader, Split
from levada.errors import JobError, suggest
from levada_engine.jobs.graph import REJECTS, Link, Step
from levada_engine.running.context import Scope, StepContext
from levada_engine.running.ledger import Ledger
from levada_engine.running.own_output import splits_of


class Tables:
    def __init__(self, scope: Scope, ledger: Ledger) -> None:
        self._scope, self._ledger, self._steps = scope, ledger, scope.job.steps
        self._readers: dict[str, dict[str, Reader]] = {}
        self._unread: dict[str, set[str]] = {}

    def readers(self, name: str) -> Mapping[str, Reader]:
        """A source's tables."""
        if name not in self._readers:
            context = self._scope.contexts[name]
            with context.attributing():
                tables = self._steps[name].component.tables(context)
                self._readers[name] = {table or name: reader for table, reader in tables.items()}
                self._ledger.confidential |= any(r.confidential for r in tables.values())
            self._unread[name] = set(self._readers[name])
        return self._readers[name]

    def listing(self, step: str, table: str) -> list[Split]:
        """What there is to read of a source's table, as of now."""
        return splits_of(self._scope, step, self.readers(step)[table])

    def tables(self, link: Link) -> list[str]:
        step = self._steps[link.step]
        if link.part == REJECTS:
            return [f"{link.step}_{REJECTS}"]
        found = (
            list(self.readers(step.name)) if step.kind == "reader" else self.tables(step.sources[0])
        )
        if link.part and link.part not in found:
            raise JobError(f'"{link.step}" has no table "{link.part}". {suggest(link.part, found)}')
        return [link.part] if link.part else found

    def origins(self, link: Link, table: str) -> list[tuple[str, str]]:
        """The source steps and tables whose records end up in a table."""
        step = self._steps[link.step]
        if link.part == REJECTS:
            return []
        if step.kind == "reader":
            return [(step.name, table)]
        return [
            found
            for each in step.sources
            for found in self.origins(each, self._matching(each, table))
        ]

    def leading_to(self, name: str) -> list[StepContext]:
        """A step, after those that reach it through transforms which take one row at a time."""
        step = self._steps[name]
        own, link = [self._scope.contexts[name]], step.sources[:1]
        if step.kind != "transform" or step.sources != link or link[0].part:
            return own
        is_plain = step.component.fixed_schema and step.component.depends_on == "row"
        return [*self.leading_to(link[0].step), *own] if is_plain else own

    def lineage(self, step: str, table: str) -> Iterator[tuple[str, str]]:
        """A source's table, and then those that it is read for."""
        yield step, table
        if parent := self.readers(step)[table].parent:
            yield from self.lineage(step, parent)

    def incremental(self, step: str, table: str) -> list[tuple[str, str]]:
        """Its lineage up to the last incremental table; empty if it is read whole."""
        line = list(self.lineage(step, table))
        marked = [
            number for number, (_, t) in enumerate(line, 1) if self.readers(step)[t].incremental
        ]
        return line[: max(marked, default=0)]

    def _matching(self, link: Link, table: str) -> str:
        tables = self.tables(link)
        if table not in tables and len(tables) != 1:
            raise JobError(
                f'"{link}" holds several tables. Name one, as in {link}.{"".join(tables[:1])}.'
            )
        return table if table in tables else tables[0]

    def _is_wanted(self, name: str, table: str) -> bool:
        links = [link for step in self._steps.values() for link in step.inputs if link.step == name]
        return any(link.part in (None, table, REJECTS) for link in links)

    def _consumers(self, name: str) -> list[Step]:
        return [
            step
            for step in self._steps.values()
            for link in step.inputs
            if link.step == name and link.part != REJECTS
        ]
