"""Sends a table's requests, and never one twice unless that is known to be harmless."""

from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Literal

import httpx
from attrs import frozen

from levada.contract import Context, DeliveryLog, Receipt, Stream
from levada.errors import Interrupted, LevadaError
from levada_rest import replies, urls
from levada_rest.client import Call, Client, shown
from levada_rest.write.batches import Batch, Packer
from levada_toolkit.http import same_origin
from levada_toolkit.retry import Transient
from levada_toolkit.threads import in_background

_REJECTING = (400, 409, 422)
_REASON_LENGTH = 2000
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 0.7  # How long an interrupt waits for the replies that are under way.


@frozen
class Rules:
    success_status: list[int]
    idempotency_header: str | None
    may_resend: bool


class Tally:
    """The writer's transaction. Nothing can be undone; the engine's log knows what has arrived."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.confirmed = self.accepted = 0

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
        return Receipt(outcome if written else "unchanged", written, details=details)


class Send(Call):
    """One request. `run` gives the server's reason if it refuses the records."""

    def __init__(
        self, client: Client, packer: Packer, rules: Rules, log: DeliveryLog, batch: Batch
    ) -> None:
        header = rules.idempotency_header
        super().__init__(
            client, packer.request(batch, {header: log.send(batch.rows)} if header else {})
        )
        self._rules, self._log, self.batch = rules, log, batch
        self.unanswered = int(batch.rows[0] < sum(log.resent))
        self.status: int | None = None  # Of the reply that confirmed it.

    def run(self) -> str | None:
        try:
            return self.retried(self._attempt)
        finally:
            self._withdraw()

    def _withdraw(self) -> None:
        if not (self.unanswered or self.status):
            self._log.settle(self.batch.rows, arrived=False)

    def follows(self, redirect: httpx.Response) -> bool:
        target = urls.parsed(redirect.headers["location"], redirect.url)
        return redirect.status_code in (307, 308) and same_origin(self.client.home, target)

    def leaving(self) -> None:
        if self.unanswered and not self._rules.may_resend:
            raise LevadaError("its authentication asks to send it a second time.")
        self._log.send(self.batch.rows)
        super().leaving()

    def had_no_effect(self) -> None:
        super().had_no_effect()
        if not self._rules.may_resend:  # Else a doubt costs nothing, and keeps its key.
            self._withdraw()

    def _attempt(self) -> str | None:
        try:
            return self._judge(self.exchange())
        except Transient as error:
            if self.unanswered and not self._rules.may_resend:
                raise LevadaError(f"{error}.") from error
            raise

    def _judge(self, response: httpx.Response) -> str | None:
        status = response.status_code
        if status in self._rules.success_status:
            self.status = status
            self._log.settle(self.batch.rows, arrived=True)
            return None
        if status == 409 and self.unanswered:  # The conflict may be with our own earlier sending.
            raise Transient(f"a second sending was answered {replies.described(response)}")
        if status in _REJECTING:
            self.unanswered = 0
            return replies.described(response, _REASON_LENGTH)
        if response.is_success:
            raise LevadaError(f"{replies.described(response)} is not in success_status.")
        raise replies.failure(response)


class Sender:
    def __init__(
        self, client: Client, packer: Packer, rules: Rules, tally: Tally, stream: Stream
    ) -> None:
        self._client, self._packer, self._rules = client, packer, rules
        self._tally, self._stream = tally, stream
        self._in_flight: dict[Future[str | None], Send] = {}
        self._busy_keys: set[object] = set()

    def send_all(self) -> None:
        try:
            for batch in self._packer.batches(self._stream):
                self._start(batch)
            while self._in_flight:
                self._collect(_POLL_SECONDS)
        except BaseException as error:
            self._wind_down(isinstance(error, Interrupted | KeyboardInterrupt))
            raise

    def _start(self, batch: Batch) -> None:
        self._collect(0)
        while len(self._in_flight) >= self._client.concurrency or batch.keys & self._busy_keys:
            self._collect(_POLL_SECONDS)
        send = Send(self._client, self._packer, self._rules, self._stream.log, batch)
        self._busy_keys |= batch.keys
        self._in_flight[in_background(send.run)] = send

    def _collect(self, seconds: float) -> None:
        self._client.context.sleep(0)
        for future in wait(self._in_flight, seconds, FIRST_COMPLETED).done:
            self._finish(future)

    def _finish(self, future: Future[str | None]) -> None:
        send = self._in_flight.pop(future)
        rows = send.batch.rows
        self._busy_keys -= send.batch.keys
        if send.status == 202:
            self._tally.accepted += len(rows)
        elif send.status:
            self._tally.confirmed += len(rows)
        try:
            reason = future.result()
        except Interrupted:
            raise
        except LevadaError as error:
            more = f" and {len(rows) - 1:,} more" if rows[1:] else ""
            what = f"{send.request.method} {shown(send.request.url)}"
            raise LevadaError(
                f"{self._stream.position(rows[0])}{more}, {what}: {error}\n{self._advice(send)}"
            ) from error
        if reason is not None:
            self._stream.reject(dict.fromkeys(rows, reason))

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

    def _wind_down(self, hurried: bool) -> None:
        """Waits for the requests under way, as each reply is one doubt fewer."""
        for send in self._in_flight.values():
            send.cancel()
        for future in wait(self._in_flight, _GRACE_SECONDS if hurried else None).done:
            with suppress(Exception):  # The first failure is the one that is reported.
                self._finish(future)
