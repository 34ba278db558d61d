"""Sends a table's requests, and never one twice unless that is known to be harmless."""

import hashlib
import uuid
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress

import httpx
from attrs import frozen

from levada.contract import Stream
from levada.errors import Interrupted, LevadaError
from levada_rest import replies, urls
from levada_rest.client import Call, Client, shown
from levada_rest.write.batches import Packer, Parcel
from levada_rest.write.delivery_log import Deliveries, Entry, State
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


class Send(Call):
    """One request. `run` gives the server's reason if it refuses the records."""

    def __init__(
        self,
        client: Client,
        request: httpx.Request,
        rules: Rules,
        log: Deliveries,
        entry: Entry,
        parcel: Parcel,
    ) -> None:
        super().__init__(client, request)
        self._rules, self._log, self._entry, self.parcel = rules, log, entry, parcel
        self.unanswered = int(entry.state == "in doubt")

    def run(self) -> str | None:
        return self.retried(self._attempt)

    def record(self, state: State, reason: str = "") -> None:
        self._log.record(self._entry, state, self.parcel.rows, reason)

    def follows(self, redirect: httpx.Response) -> bool:
        target = urls.parsed(redirect.headers["location"], redirect.url)
        return redirect.status_code in (307, 308) and same_origin(self.client.home, target)

    def leaving(self) -> None:
        if self.unanswered and not self._rules.may_resend:
            raise LevadaError("its authentication asks to send it a second time.")
        self.record("in doubt")
        super().leaving()

    def had_no_effect(self) -> None:
        super().had_no_effect()
        if not self.unanswered:
            self.record("undelivered")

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
            self.record("accepted" if status == 202 else "confirmed")
            return None
        if status == 409 and self.unanswered:  # The conflict may be with our own earlier sending.
            raise Transient(f"a second sending was answered {replies.described(response)}")
        if status in _REJECTING:
            self.record("undelivered")
            return replies.described(response, _REASON_LENGTH)
        if response.is_success:
            raise LevadaError(f"{replies.described(response)} is not in success_status.")
        raise replies.failure(response)


class Sender:
    def __init__(
        self, client: Client, packer: Packer, rules: Rules, log: Deliveries, stream: Stream
    ) -> None:
        self._client, self._packer, self._rules = client, packer, rules
        self._log, self._stream = log, stream
        self._in_flight: dict[Future[str | None], Send] = {}
        self._busy_keys: set[object] = set()

    def send_all(self) -> None:
        try:
            for parcel in self._packer.parcels(self._stream):
                self._start(parcel)
            while self._in_flight:
                self._collect(_POLL_SECONDS)
        except BaseException as error:
            self._wind_down(isinstance(error, Interrupted | KeyboardInterrupt))
            raise

    def _start(self, parcel: Parcel) -> None:
        table, rules = self._stream.table, self._rules
        fresh = Entry(table, parcel.number, parcel.digest, len(parcel.rows))
        entry = self._log.earlier(fresh)
        if entry.state == "rejected":
            self._stream.reject(dict.fromkeys(parcel.rows, entry.reason))
        if entry.state != "undelivered" and not (entry.state == "in doubt" and rules.may_resend):
            return
        header = rules.idempotency_header
        request = self._packer.request(parcel, {header: self._key_of(entry)} if header else {})
        self._collect(0)
        while len(self._in_flight) >= self._client.concurrency or parcel.keys & self._busy_keys:
            self._collect(_POLL_SECONDS)
        send = Send(self._client, request, rules, self._log, entry, parcel)
        self._busy_keys |= parcel.keys
        self._in_flight[in_background(send.run)] = send

    def _key_of(self, entry: Entry) -> str:
        context = self._client.context
        name = repr(
            (context.job, context.run, context.step, entry.table, entry.number, entry.digest)
        )
        return str(uuid.UUID(bytes=hashlib.sha256(name.encode()).digest()[:16], version=4))

    def _collect(self, seconds: float) -> None:
        self._client.context.sleep(0)
        for future in wait(self._in_flight, seconds, FIRST_COMPLETED).done:
            self._finish(future)

    def _finish(self, future: Future[str | None]) -> None:
        send = self._in_flight.pop(future)
        rows = send.parcel.rows
        self._busy_keys -= send.parcel.keys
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
            send.record("rejected", reason)  # One that ended the run is tried again on resume.

    def _advice(self, send: Send) -> str:
        if not send.unanswered:
            return "It was not delivered. `--resume` sends what is left."
        if self._rules.may_resend:
            return "It may have been stored. `--resume` safely sends it again, with what is left."
        return (
            "It may have been stored, so it is not sent again: look at the target for the records "
            "in doubt. `--resume` sends the others. `idempotency_header` or `mode: upsert` makes "
            "requests safe to resend."
        )

    def _wind_down(self, hurried: bool) -> None:
        """Waits for the requests under way, as each reply is one doubt fewer."""
        for send in self._in_flight.values():
            send.cancel()
        for future in wait(self._in_flight, _GRACE_SECONDS if hurried else None).done:
            with suppress(Exception):  # The first failure is the one that is reported.
                self._finish(future)
