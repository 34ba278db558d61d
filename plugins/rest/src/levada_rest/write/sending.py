"""Sends a table's requests, and never one twice unless that is known to be harmless."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Literal, NoReturn, Protocol

import httpx
from attrs import evolve, frozen

from levada.contract import Context, DeliveryLog, Receipt
from levada.errors import Interrupted, LevadaError
from levada_rest import failures, replies, urls
from levada_rest.client import Call, Client, shown
from levada_rest.write.batches import Batch, Packer
from levada_rest.write.results import REASON_LENGTH, Answer, Outcome, Results, Unclear, unclear
from levada_toolkit.http import same_origin
from levada_toolkit.retry import Transient
from levada_toolkit.threads import in_background

_REJECTING = (400, 409, 422)
_WHOLE_BATCH = (
    " (Its whole batch was refused. If the API then stores none of it, `atomic_batches: true` "
    "delivers the good records.)"
)
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 0.7  # How long an interrupt waits for the replies that are under way.


@frozen
class Rules:
    success_status: list[int]
    results: Results | None
    idempotency_header: str | None
    may_resend: bool
    may_split: bool


class Tally:
    """The writer's transaction. Nothing can be undone; the engine's log knows what has arrived."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.confirmed = self.accepted = self.skipped = self.deleted = 0

    def commit(self) -> Receipt:
        return self._receipt("committed")

    def abort(self) -> Receipt:
        return self._receipt("partly written")

    def _receipt(self, outcome: Literal["committed", "partly written"]) -> Receipt:
        if self.accepted:
            self.context.note(
                f"{self.accepted:,} of the records written were accepted (HTTP 202), not "
                "confirmed: the server may still refuse them."
            )
        written = self.confirmed + self.accepted
        details = {"confirmed": self.confirmed, "accepted": self.accepted}
        is_touched = written or self.deleted
        receipt = Receipt(outcome if is_touched else "unchanged", written, self.skipped)
        return evolve(receipt, details=details, deleted=self.deleted)


class Send(Call):
    """One request. After `run`, each of its rows is delivered, refused or in one of `parts`."""

    def __init__(
        self, client: Client, packer: Packer, rules: Rules, log: DeliveryLog, batch: Batch
    ) -> None:
        header = rules.idempotency_header
        super().__init__(
            client, packer.request(batch, {header: log.send(batch.rows)} if header else {})
        )
        self._rules, self._log, self.batch = rules, log, batch
        self.unanswered = int(batch.rows[0] < sum(log.resent) and not batch.is_part)
        self.status: int | None = None  # Of the reply that settled it.
        self.delivered = 0
        self.refused: dict[int, str] = {}
        self.parts: list[Batch] = []

    def run(self) -> None:
        try:
            self.retried(self._attempt)
        finally:
            self._withdraw()

    def _withdraw(self) -> None:
        if not self.unanswered and self.delivered < len(self.batch.rows):
            self._log.settle(self.batch.rows, arrived=False)

    def follows(self, redirect: httpx.Response) -> bool:
        target = urls.parsed(redirect.headers["location"], redirect.url)
        return redirect.status_code in (307, 308) and same_origin(self.client.home, target)

    def is_record(self, response: httpx.Response) -> bool:
        return not Answer(response, self.batch).failure

    def leaving(self) -> None:
        if self.unanswered and not self._rules.may_resend:
            raise LevadaError("its authentication asks to send it a second time.")
        self._log.send(self.batch.rows)
        super().leaving()

    def had_no_effect(self) -> None:
        super().had_no_effect()
        if not self._rules.may_resend:  # Else a doubt costs nothing, and keeps its key.
            self._withdraw()

    def _attempt(self) -> None:
        try:
            response = self.exchange()
            self._settle(response, self._outcome(response))
        except Transient as error:
            if self.unanswered and not self._rules.may_resend:
                raise LevadaError(f"{error}.") from error
            raise

    def _outcome(self, response: httpx.Response) -> Outcome | None:
        try:
            return self._judge(response)
        except Unclear:
            if self._rules.may_split and self._rules.may_resend and len(self.batch.rows) > 1:
                return None
            if not self.unanswered:  # Its status said that nothing was stored.
                self.leaving()
            raise

    def _judge(self, response: httpx.Response) -> Outcome | None:
        """None if the request was refused as a whole."""
        status, rules = response.status_code, self._rules
        if self.verdict == "skip" or (self.verdict == "ok" and not rules.results):
            return Outcome()
        if self.verdict == "fail":
            if len(self.batch.rows) == 1 and response.is_success:
                self.turned_away(response)
            raise LevadaError(f"by `replies`, this is a failure: {replies.described(response)}")
        if self.verdict == "reject":
            return None
        if status == 409 and self.unanswered:  # The conflict may be with our own earlier sending.
            raise Transient(f"a second sending was answered {replies.described(response)}")
        is_listed = status in rules.success_status or self.verdict == "ok"
        if status in _REJECTING and not is_listed:
            return Answer(response, self.batch).outcome(rules.results)
        if is_listed and not response.is_success:
            return Outcome()
        if not response.is_success:
            raise replies.failure(response)
        outcome = self._read(response)
        if not (is_listed or rules.results or outcome != Outcome()):
            raise LevadaError(f"{replies.described(response)} is not in success_status.")
        return outcome

    def _read(self, response: httpx.Response) -> Outcome | None:
        """A reply with the status of a success."""
        if why := failures.refused_login(response):
            self.turned_away(response)
            raise LevadaError(f"{why}. Check `auth` and the credentials.")
        if failures.breaks_off(response):
            raise Transient(f"the reply breaks off: {replies.described(response)}")
        answer = Answer(response, self.batch)
        is_page = failures.is_web_page(response) and not self.batch.template.is_form
        if is_page or (self.verdict != "ok" and answer.complains):
            what = "is a web page, not an API's" if is_page else "tells of a failure"
            raise LevadaError(
                f"the reply {what}: {replies.described(response)}. If it "
                f"means success, set `replies: [{{status: {response.status_code}, then: ok}}]`."
            )
        outcome = answer.outcome(self._rules.results)
        if outcome is None and answer.is_auth_failure:
            self.turned_away(response)
            raise LevadaError(f"{replies.described(response)}. Check `auth` and the credentials.")
        if outcome is None and answer.may_be_partial and not self._rules.may_split:
            raise unclear(response, "the reply tells of a failure, and not of which records")
        return outcome

    def _settle(self, response: httpx.Response, outcome: Outcome | None) -> None:
        batch, places = self.batch, range(len(self.batch.rows))
        self.status, self.unanswered = response.status_code, 0
        if outcome is None and self._rules.may_split and len(places) > 1:
            middle = len(places) // 2
            self.parts = [batch.part(places[:middle]), batch.part(places[middle:])]
            return
        if outcome is None:
            reason = replies.described(response, REASON_LENGTH)
            if len(places) > 1:
                reason += _WHOLE_BATCH
            outcome = Outcome(dict.fromkeys(places, reason))
        refused, unsent = dict(outcome.refused), set(outcome.unsent)
        # An older version of a record must not follow a newer one.
        if len(batch.keys) in (0, len(places)):
            unsent |= {place for place, why in refused.items() if failures.is_about_rate(why)}
        if len(unsent) == len(places):
            raise self.limited(response)
        self.refused = {batch.rows[p]: why for p, why in refused.items() if p not in unsent}
        self.parts = [batch.part(sorted(unsent))] if unsent else []
        left = unsent | refused.keys()
        rows = [batch.rows[place] for place in places if place not in left] if left else batch.rows
        self.delivered = len(rows)
        if rows:
            self._arrived(rows)

    def _arrived(self, rows: list[int]) -> None:
        self._log.settle(rows, arrived=True)

    def count_in(self, tally: Tally) -> None:
        if self.verdict == "skip":
            tally.skipped += self.delivered
        elif self.status == 202:
            tally.accepted += self.delivered
        else:
            tally.confirmed += self.delivered


class Rows(Protocol):
    """What a Sender needs of a stream."""

    def position(self, row: int) -> str: ...
    def reject(self, reasons: Mapping[int, str]) -> None: ...


class Sender:
    """Each of its threads takes the next batch itself, so that no request waits for a hand-over."""

    def __init__(
        self,
        client: Client,
        rules: Rules,
        tally: Tally,
        stream: Rows,
        send_of: Callable[[Batch], Send],
    ) -> None:
        self._client, self._send_of, self._rules = client, send_of, rules
        self._tally, self._stream = tally, stream
        self._turn = threading.Condition()  # For the stream, the tally, and the choice of a batch.
        self._busy_keys: set[object] = set()
        self._waiting = deque[Batch]()
        self._threads = self._busy_threads = 0
        self._in_flight: set[Send] = set()
        self._failures: list[tuple[BaseException, Send | None]] = []
        self._is_over = threading.Event()

    def send_all(self, batches: Iterable[Batch]) -> None:
        """After a failure it waits for the requests under way, as each reply is one doubt fewer."""
        try:
            self._add_thread(iter(batches))
            while not self._is_over.wait(_POLL_SECONDS):
                self._client.context.sleep(0)
        except BaseException as error:
            self._stop(error)
            self._is_over.wait(_GRACE_SECONDS)
            raise
        finally:
            self._is_over.set()
        if self._failures:
            self._report(*self._failures[0])

    def _add_thread(self, batches: Iterator[Batch]) -> None:
        with self._turn:  # One that the system refuses must not be waited for.
            in_background(lambda: self._work(batches))
            self._threads += 1

    def _work(self, batches: Iterator[Batch]) -> None:
        with self._stopping():
            while batch := self._take(batches):
                self._send(batch)
        with self._turn:
            self._threads -= 1
            self._turn.notify_all()
            if not self._threads:
                self._is_over.set()

    @contextmanager
    def _stopping(self, send: Send | None = None) -> Iterator[None]:
        """Where it is used within a turn, no other thread takes a batch after the failure."""
        try:
            yield
        except BaseException as error:
            self._stop(error, send)

    def _stop(self, error: BaseException, send: Send | None = None) -> None:
        self._failures.append((error, send))
        for each in list(self._in_flight):
            each.cancel()

    def _take(self, batches: Iterator[Batch]) -> Batch | None:
        with self._turn, self._stopping():
            while not self._failures:
                self._waiting.extend(() if self._waiting else islice(batches, 1))
                if not self._waiting:
                    break
                if self._waiting[0].keys.isdisjoint(self._busy_keys):
                    self._busy_keys |= self._waiting[0].keys
                    self._busy_threads += 1
                    if self._busy_threads == self._threads < self._client.concurrency:
                        self._add_thread(batches)
                    return self._waiting.popleft()
                self._turn.wait()
        return None

    def _send(self, batch: Batch) -> None:
        self._in_flight.add(send := self._send_of(batch))
        if self._failures:
            send.cancel()
        has_run = False
        with self._stopping(send):
            send.run()
            has_run = True
        self._in_flight.remove(send)
        with self._turn, self._stopping():
            self._busy_keys -= batch.keys
            self._busy_threads -= 1
            self._turn.notify_all()
            if self._is_over.is_set():  # The run has not waited for it.
                return
            send.count_in(self._tally)
            self._waiting.extendleft(reversed(send.parts))
            if has_run and send.refused:
                self._stream.reject(send.refused)

    def _report(self, error: BaseException, send: Send | None) -> NoReturn:
        if not (send and isinstance(error, LevadaError)) or isinstance(error, Interrupted):
            raise error
        rows = send.batch.rows
        more = f" and {len(rows) - 1:,} more" if rows[1:] else ""
        what = f"{send.request.method} {shown(send.request.url)}"
        where = self._stream.position(rows[0])
        advice = "" if send.delivered else f"\n{self._advice(send)}"
        raise LevadaError(f"{where}{more}, {what}: {error}{advice}") from error

    def _advice(self, send: Send) -> str:
        if not send.unanswered:
            return "It was not delivered. The same command sends what is left."
        if self._rules.may_resend:
            return "It may have been stored. The same command safely sends it again, and the rest."
        return (
            "It may have been stored, so it is not sent again: look at the target, and tell "
            f"`levada resolve {self._client.context.run}`. The same command sends the others. "
            "`idempotency_header` or `mode: upsert` makes requests safe to resend."
        )
