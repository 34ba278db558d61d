"""The source's records and clock, as plain values. Nothing here knows of Levada."""

import itertools
from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

MINUTE, HOUR, DAY = 60, 3600, 86_400
BEGINNING, YEAR_2062 = 1_600_000_000, 2_903_300_000
# Unless its source names open transactions, a record is no later than the default lookback allows.
LATEST_SECONDS = 14 * MINUTE
FIELDS = ("id", "name", "v", "region", "day", "changed")


class Record(NamedTuple):
    id: int
    name: str
    v: int
    region: str
    day: int
    seconds: int
    number: int  # It tells equal records apart, and is not delivered.
    file: int


class World:
    def __init__(self, setup):
        self.setup, self.records, self.uncommitted = setup, [], []
        self.now = self.latest = BEGINNING
        self.last_id, self.file = 0, 0
        self._numbers = itertools.count(1)
        self._edited, self._kept = set(), set()  # Ids, in files that are renamed.

    def reset(self):
        self.records, self.last_id, self._edited, self._kept = [], 0, set(), set()

    def cursor_of(self, record):
        moment = datetime.fromtimestamp(record.seconds, UTC)
        return {
            "instant": f"{moment:%Y-%m-%dT%H:%M:%SZ}",
            "zoneless": f"{moment:%Y-%m-%d %H:%M:%S}",
            "date": f"{moment:%Y-%m-%d}",
            "unix": record.seconds,
            "id": record.id,
        }[self.setup.cursor]

    def values_of(self, record):
        return (*record[:5], 0 if self.setup.cursor == "id" else self.cursor_of(record))

    def in_order(self, record):
        """A key to sort by."""
        place = record.id if self.setup.cursor == "id" else record.seconds
        return {"id": 0, "oldest": place, "newest": -place}[self.setup.order], record.number

    def rows(self, region):
        """What a whole load of this region would deliver now, as (id, name, v)."""
        return self._rows(region, self.records)

    def readings(self, region, states):
        """What pages from these moments can come to. A record that moves may slip past them."""
        if self.setup.mode != "sum":
            return [self.rows(region)]
        versions = [set(each) for each in zip(*states, strict=True)]
        choices = [[*each, None] if len(each) > 1 else each for each in versions]
        return [self._rows(region, filter(None, each)) for each in itertools.product(*choices)]

    def _rows(self, region, records):
        chosen = [record for record in records if region in ("all", record.region)]
        if self.setup.mode != "sum":
            return Counter(record[:3] for record in chosen)
        days = {record.day for record in chosen}
        return Counter((day, "sum", sum(r.v for r in chosen if r.day == day)) for day in days)

    def new(self, region, ahead=0):
        self.last_id += 1
        number = next(self._numbers)
        # Unix times that all lie far ahead cannot be told from ids.
        may_be_ahead = self.setup.postdates if ahead < DAY else self.setup.cursor != "unix"
        seconds = min(self.now + ahead * may_be_ahead, YEAR_2062 + number)
        values = self.last_id, f"n{number}", 1, region, number // 4, seconds
        return Record(*values, number, self.file)

    def repeat_last(self):
        """Two records that are equal are still two records."""
        setup, last = self.setup, self.records[-1:]
        if last and setup.appends and not (setup.keyed or setup.cursor == "id" or self._edited):
            is_recent = last[0].seconds >= self.latest - LATEST_SECONDS
            self.records += [last[0]._replace(number=next(self._numbers))] * is_recent

    def update(self, which):
        """An upsert sees v go 1, 2, 1, also under one cursor value. An append sees new versions."""
        setup = self.setup
        if not self.records or (setup.cursor == "id" and setup.is_incremental):
            return
        old = self.records[-1 - which % len(self.records)]
        v = next(self._numbers) + 2 if setup.appends else 3 - old.v
        new = old._replace(v=v, seconds=self.now)
        if setup.appends and self.cursor_of(new) <= self.cursor_of(old) and setup.is_incremental:
            return
        if not self._may_edit(old):
            return
        self.records = [
            new._replace(number=r.number) if r.id == old.id else r for r in self.records
        ]

    def delete(self, which):
        # No cursor shows a delete, so a sum would stay as it is.
        if self.records and self.setup.mode != "sum":
            gone = self.records[-1 - which % len(self.records)]
            if self._may_edit(gone):
                self.records = [record for record in self.records if record.id != gone.id]

    def _may_edit(self, record):
        """A renamed file is known only if most of its records stay, so two stay for each edit."""
        if not (self.setup.renames and self.setup.mode == "append") or record.id in self._edited:
            return True
        own = [each.id for each in self.records if each.file == record.file]
        free = [id_ for id_ in own[: own.index(record.id)] if id_ not in self._edited | self._kept]
        if record.id in self._kept or len(free) < 2 or len(set(own)) < len(own):
            return False
        self._edited.add(record.id)
        self._kept.update(free[:2])
        return True

    def is_overdue(self, record, seconds, ids):
        is_old = max(self.latest, self.now + seconds) - record.seconds > LATEST_SECONDS
        return is_old or self.last_id + ids - record.id > 500

    def pass_time(self, seconds, ids):
        """The clock may be set back, and a sequence may leave a gap."""
        self.now = max(self.now + seconds, self.latest - 10 * MINUTE)
        self.latest, self.last_id = max(self.latest, self.now), self.last_id + ids
        self.file += seconds >= HOUR
