"""The REST writer: its options, and how they lead to requests."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import httpx
from attrs import evolve, frozen

from levada.contract import Context, Form, Selection, Stream, Writer
from levada.hooks import hookimpl
from levada.options import option
from levada.secrets import Secret
from levada_rest import replies
from levada_rest.auth.static import Basic
from levada_rest.client import Call, Client, shown, template_of
from levada_rest.options import ClientOptions, check_paths, refuse
from levada_rest.write.batches import Packer
from levada_rest.write.bodies import Bodies, BodyField, tree_of
from levada_rest.write.format_1_log import report_deliveries
from levada_rest.write.results import Results
from levada_rest.write.sending import Rules, Sender, Tally
from levada_toolkit import paths
from levada_toolkit.options import given_options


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
    results: Results | None = option(None, help="Where a reply tells of each record of a batch.")
    atomic_batches: bool = option(
        False, help="The API stores none of a batch that it refuses, so its parts can be sent."
    )
    idempotency_header: str | None = option(
        None, help="The header for a key by which the API knows a resent request."
    )

    @property
    def streaming(self) -> bool:
        return False

    @property
    def itemized(self) -> bool:
        return True

    @property
    def rerun_takes(self) -> Literal["nothing", "missing", "all"]:
        return "missing"

    @property
    def resumable(self) -> bool:
        return self.repeatable or bool(self.idempotency_header)

    @property
    def repeatable(self) -> bool:
        return self.method == "PUT" or self.upserts

    @property
    def upserts(self) -> bool:
        return self.mode == "upsert"

    @property
    def record_keys(self) -> Sequence[str]:
        return self.keys

    def selects(self) -> Selection:
        asked, signed_in = self.asked(), given_options(self.auth) if self.auth else {}
        # Other headers or another user may mean another account, which is due every record.
        user = {name: signed_in[name] for name in signed_in.keys() & {"username", "client_id"}}
        keys = [part for part in asked.server if isinstance(part, Secret)]
        if isinstance(self.auth, Basic) and not (
            self.auth.password and self.auth.password.reveal()
        ):
            keys.append(Secret(user.pop("username")))
        audience = user | (
            {"headers": asked.filters["headers"]} if "headers" in asked.filters else {}
        )
        return Selection(self.identity(), audience, keys or None)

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

    def begin(self, context: Context) -> Tally:
        return Tally(context)

    def write(self, transaction: Tally, stream: Stream) -> None:
        context = transaction.context
        if stream.rows == 0:
            return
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
            requests = report_deliveries(context, stream, packer.batches(stream))
            context.note(f"{requests:,} {self.method} requests would go to {shown(self.address)}.")
            return
        # An idempotency key covers the same request again, not a part of it.
        may_split = self.atomic_batches or self.method == "PUT" or self.upserts
        rules = Rules(
            self.success_status, self.results, self.idempotency_header, self.resumable, may_split
        )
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
