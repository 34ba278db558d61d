"""The REST writer: its options, and how they lead to requests."""

from typing import ClassVar, Literal

import httpx
from attrs import evolve, frozen

from levada.contract import Context, Form, Stream, Writer
from levada.hooks import hookimpl
from levada.options import option
from levada_rest import replies
from levada_rest.client import Call, Client, shown, template_of
from levada_rest.options import ClientOptions, check_paths, refuse
from levada_rest.write.batches import Packer
from levada_rest.write.bodies import Bodies, BodyField, tree_of
from levada_rest.write.delivery_log import Deliveries
from levada_rest.write.sending import Rules, Sender
from levada_toolkit import paths


@frozen
class RestWriter(ClientOptions, Writer):
    """Sends records to a JSON API, and never resends one blindly."""

    form: ClassVar[Form] = "sparse"
    method: Literal["POST", "PUT", "PATCH"] = option("POST", help="The HTTP method.")
    fields: list[BodyField] | None = option(None, help="The fields to send, and their paths.")
    batch_size: int | None = option(
        None, help="Send arrays of this many records; unset, one object a request.", minimum=1
    )
    records: str | None = option(None, help="The path in the body at which the records go.")
    mode: Literal["append", "upsert"] = option("append", help="An upsert is safe to resend.")
    keys: list[str] = option([], help="Fields that identify a record.")
    provider_enforces_unique: bool = option(
        False, help="For an upsert: the API keeps one record for each key."
    )
    success_status: list[int] = option([200, 201, 202, 204], help="Statuses that mean delivered.")
    idempotency_header: str | None = option(
        None, help="The header for a key by which the API knows a resent request."
    )

    @property
    def streaming(self) -> bool:
        return False

    @property
    def resumable(self) -> bool:
        return True

    def check(self, context: Context) -> None:
        self.check_address()
        check_paths(self, "records")
        tree_of(self.fields or ())
        if self.mode == "upsert" and not self.keys:
            raise refuse("keys", "an upsert needs the fields that identify a record.")
        if self.mode == "upsert" and not self.provider_enforces_unique:
            raise refuse(
                "mode",
                "an upsert resends requests, which is safe only if the API keeps one record for "
                "each key. If it does, say so with `provider_enforces_unique: true`.",
            )
        template = template_of(self)
        if template.kind and not template.is_form and not isinstance(template.json_body(), dict):
            raise refuse(template.kind, "must be a JSON object, to which the records are added.")
        if template.kind and self.batch_size and not self._records_path:
            raise refuse("records", f"is required, to say where a batch goes in `{template.kind}`.")

    def connect(self, context: Context) -> None:
        """Asks with OPTIONS, which changes nothing. Many APIs lack it, so most answers will do."""
        template = evolve(template_of(self), method="OPTIONS", kind=None)
        call = Call(self._client(context), template.request())
        response = call.retried(call.exchange)
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise replies.failure(response)

    def begin(self, context: Context) -> Deliveries:
        return Deliveries(context)

    def write(self, transaction: Deliveries, stream: Stream) -> None:
        context = transaction.context
        if stream.rows == 0:
            return
        transaction.streams[stream.table] = stream
        known = [key for key in stream.keys if key in stream.schema.names]
        packer = Packer(
            template_of(self),
            Bodies(self.fields, stream.schema.names),
            keys=self.keys or (known if known == list(stream.keys) else []),
            needs_keys=self.mode == "upsert",
            batch_size=self.batch_size,
            records=self._records_path,
        )
        if context.dry_run:
            requests = sum(1 for _ in packer.parcels(stream))
            context.note(f"{requests:,} {self.method} requests would go to {shown(self.address)}.")
            return
        may_resend = self.method == "PUT" or self.mode == "upsert" or bool(self.idempotency_header)
        rules = Rules(self.success_status, self.idempotency_header, may_resend)
        Sender(self._client(context), packer, rules, transaction, stream).send_all()

    @property
    def _records_path(self) -> str | None:
        return self.records if paths.steps_of(self.records or "") != () else None

    def _client(self, context: Context) -> Client:
        # The job's `speed.concurrency` is no leave to give up the order of requests.
        return Client(context, self, self.concurrency or 1)


@hookimpl
def levada_writers() -> dict[str, type[Writer]]:
    return {"rest": RestWriter}
