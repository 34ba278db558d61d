"""The Singer reader: its options, and a table for each stream."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Literal, Self

from attrs import evolve, frozen

from levada.contract import Context, Item, Json, Reader, Selection, Split
from levada.errors import JobError, LevadaError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_singer.catalog import Catalog, keys_of
from levada_singer.config import Config
from levada_singer.process import Tap, TapFailed
from levada_singer.session import Session
from levada_toolkit.bookmarks import BookmarkReader
from levada_toolkit.lookahead import LookaheadReader
from levada_toolkit.options import build
from levada_toolkit.text import Text
from levada_toolkit.values import Body, Location


class Program(Text):
    """A name to look for on the PATH, or a path from the job's folder."""

    @classmethod
    def from_option(cls, value: object) -> Self:
        text = build(str, value)
        return cls.of(Location.from_option(value) if os.path.dirname(text) else text, value)  # type: ignore[no-any-return]


@frozen
class SingerReader(Reader, BookmarkReader, LookaheadReader):
    """Runs a Singer tap, and reads each of its streams as a table."""

    tap: Program = option(help="The tap's program: a path, or a name on the PATH.")
    args: list[str] = option([], help="Arguments that go before Levada's own.")
    config: Config | None = option(None, help="The tap's settings, or a JSON file with them.")
    streams: list[str] = option([], help="The streams to read; unset, all.")
    metadata: dict[str, dict[str, Body]] = option(
        {}, help="For some streams, catalog metadata such as `replication-key`."
    )
    catalog_flag: Literal["catalog", "properties", "none"] = option(
        "catalog", help="How the tap takes its catalog; with `none` it is not asked for one."
    )
    timeout_seconds: float = option(1800, help="How long the tap may print nothing.", minimum=0.001)

    def __attrs_post_init__(self) -> None:
        if self.catalog_flag == "none" and not self.streams:
            raise JobError(Problem("is required for a tap without a catalog.", ("streams",)))

    @property
    def is_one_table(self) -> bool:
        return len(self.streams) == 1

    @property
    def may_be_whole(self) -> bool:
        stated = (own.get("replication-method") for own in self.metadata.values())
        return not any(each and each.value in ("INCREMENTAL", "LOG_BASED") for each in stated)

    @property
    def _config(self) -> Config:
        return self.config or Config({})

    def identity(self) -> str:
        return os.path.basename(self.tap)

    def selects(self) -> Selection:
        settings, secrets = self._config.selection()
        more = {"args": self.args, "metadata": self.metadata}
        filters = settings | {name: value for name, value in more.items() if value}
        return Selection([self.identity(), *self.streams], filters, [str(self.tap), *secrets])

    def check(self, context: Context) -> None:
        if not shutil.which(self.tap):
            hint = "Give the path of the tap's program, and any arguments in `args`."
            raise JobError(Problem(f'"{self.tap}" is no program that can run. {hint}', ("tap",)))

    def connect(self, context: Context) -> None:
        self.tables(context)

    def tables(self, context: Context) -> Mapping[str, Reader]:
        catalog = self._session(context).catalog
        found = {}
        for stream in catalog.chosen(self.streams):
            if lacking := catalog.unsupported(stream):
                context.warn(f"{stream}: the tap cannot read the fields {', '.join(lacking)}.")
            own = {k: v for k, v in self.metadata.items() if catalog.chosen([k]) == [stream]}
            keys = self.keys or keys_of(catalog.entries[stream])
            found[catalog.tables[stream]] = evolve(self, streams=[stream], keys=keys, metadata=own)
        return found

    def will_read(self, context: Context, since: Json) -> None:
        self._session(context).expect(self.streams[0], since if self.incremental is True else None)

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        keeps = self.incremental is True
        if split.resume is None:  # The only checkpoint follows the last record.
            since = split.since if keeps else None
            yield from self._session(context).read(context, self.streams[0], since, keeps)

    def _session(self, context: Context) -> Session:
        """Made by the step's own reader, which is asked for its tables first."""
        key = Session, context.step
        return context.shared(key, lambda: nullcontext(self._open(context)), whole_run=True)

    def _open(self, context: Context) -> Session:
        self.check(context)
        tap = Tap([self.tap, *self.args], self.tap.folder, self._config, self.timeout_seconds)
        if self.catalog_flag == "none":
            catalog = Catalog([{"stream": name} for name in self.streams])
        else:
            try:
                catalog = Catalog.discover(context, tap)
            except TapFailed as error:
                hint = "\nIf it has no --discover, set `catalog_flag: none` and name its `streams`."
                raise LevadaError(f"{error}{hint * ('--discover' in str(error))}") from None
        if not catalog.entries:
            raise LevadaError(f"the tap {self.identity()} has no streams. Check its config.")
        changes = self.metadata.items()
        catalog.amend({name: {k: v.value for k, v in own.items()} for name, own in changes})
        return Session(tap, catalog, catalog.chosen(self.streams), self.catalog_flag, self.keys)


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"singer": SingerReader}
