"""A model of an API that filters by time, with the habits in which such APIs differ."""

from datetime import UTC, datetime, timedelta

from attrs import Factory, define

from tests.rest.server import Reply

DAY = timedelta(days=1)


def stamp(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@define
class Ledger:
    records: list = Factory(list)
    has_start: bool = True
    has_end: bool = False
    by_day: bool = False  # Whether it compares only dates.
    hours: int = 0  # The zone in which it reads a bound that has none.
    ignores_zone: bool = False
    cap: int = 10**9
    size: int = 20
    has_total: bool = True
    longest: timedelta = timedelta.max
    furthest: timedelta = 9 * DAY  # Into the future.

    def add(self, *moments):
        for moment in moments:
            self.records.append({"id": len(self.records) + 1, "at": stamp(moment)})

    def bound(self, text):
        if text.isdigit():
            return datetime.fromtimestamp(int(text) / (1000 if len(text) > 11 else 1), UTC)
        moment = datetime.fromisoformat(text)
        if moment.tzinfo and not self.ignores_zone:
            return moment
        return moment.replace(tzinfo=UTC) - timedelta(hours=self.hours)

    def between(self, start, end):
        def place(moment):
            return (moment + timedelta(hours=self.hours)).date() if self.by_day else moment

        start, end = place(start), place(end)
        return [
            record
            for record in list(self.records)
            for at in [place(datetime.fromisoformat(record["at"]))]
            if start < at < end
            or (at == start and self.has_start and (at < end or self.has_end))
            or (at == end and self.has_end and at > start)
        ]

    def __call__(self, request):
        start, end = (self.bound(request.query[name]) for name in ("from", "to"))
        if end - start > self.longest or end > datetime.now(UTC) + self.furthest:
            return Reply({"message": "bad dates"}, 400)
        found, page = self.between(start, end), int(request.query.get("page", 1))
        served = found[: self.cap][(page - 1) * self.size : page * self.size]
        return {"data": served} | ({"total": len(found)} if self.has_total else {})
