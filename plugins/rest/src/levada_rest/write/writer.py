"""The REST writer: its options, and how they lead to requests."""

import re
from collections.abc import Sequence
from functools import partial
from typing import ClassVar, Literal

import httpx
from attrs import evolve, frozen

from levada.contract import Context, Form, Selection, Stream, Writer
from levada.hooks import hookimpl
from levada.options import option
from levada.secrets import Secret
from levada_rest import replies, urls
from levada_rest.auth.static import Basic
from levada_rest.client import Call, Client, shown, template_of
from levada_rest.options import ClientOptions, check_paths, refuse, without_keys
from levada_rest.template import Template
from levada_rest.write.batches import Packer
from levada_rest.write.bodies import Bodies, BodyField, tree_of
from levada_rest.write.format_1_log import report_deliveries
from levada_rest.write.forms import Request, RequestForm, origin_of, requests_of
from levada_rest.write.results import Results
from levada_rest.write.sending import Rules, Send, Sender, Tally
from levada_toolkit import paths
from levada_toolkit.columns import source_key
from levada_toolkit.deletes import DeletingWriter, deletes_of
from levada_toolkit.options import given_options
from levada_toolkit.replicas import Action, replica_of


@frozen
class RestWriter(ClientOptions, Writer, DeletingWriter):
    """Sends records to a JSON API, and never resends one blindly."""

    form: ClassVar[Form] = "sparse"
    method: Literal["POST", "PUT", "PATCH"] = option("POST", help="The HTTP method.")
    fields: list[BodyField] | None = option(None, help="The fields to send, and their paths.")
    batch_size: int | None = option(
        None, help="Send arrays of this many records; unset, one object a request.", minimum=1
    )
    records: str | None = option(None, help="The path in the body at which the records go.")
    mode: Literal["append", "upsert", "mirror"] = option(
        "append", help="An upsert is safe to resend. A mirror sends only changes, and deletes."
    )
    create: RequestForm | None = option(None, help="A mirror's request for a new record.")
    update: RequestForm | None = option(None, help="A mirror's request for a changed record.")
    delete: RequestForm | None = option(None, help="A mirror's request for one that is gone.")
    id_path: str | None = option(
        None, help="Where a create's reply has `{remote_id}`; unset, `id`."
    )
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
        return self.mode != "append"

    @property
    def mirrors(self) -> bool:
        return self.mode == "mirror"

    @property
    def address(self) -> str:
        own = urls.joined(self.base_url, self.url)
        if not (self.create and self.create.url):
            return own
        return urls.joined(self.base_url or origin_of(own), self.create.url)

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
        if not self.mirrors:
            return Selection(self.identity(), audience, keys or None)
        # Another query or body may be another list, or a mere edit: the engine tells or asks.
        place = re.sub(r"(?<=://)[^/?]*@", "", self.address, count=1).partition("?")[0]
        request = {part: asked.filters.get(part) for part in ("query", "body")}
        if self.create and self.create.json:
            request["create"] = without_keys(self.create.json.value)
        place = place.rstrip("/") + "#{table}" * ("{table}" in str(request))
        request = {part: value for part, value in request.items() if value}
        return Selection(place, audience | {"request": request}, keys or None)

    def check(self, context: Context) -> None:
        self.check_address()
        check_paths(self, "records", "id_path")
        if self.deleted_at_field:
            raise refuse("deleted_at_field", "is for tables. Let `delete` mark the record instead.")
        for name in ("create", "update", "delete", "id_path", "delete_when"):
            if getattr(self, name) and not self.mirrors:
                raise refuse(name, "is for `mode: mirror`.")
        for action, request in self._requests().items() if self.mirrors else ():
            if action != "delete" and (form := getattr(self, action)) and form.json:
                self._check_body(request.template, action, not request.is_for_one)
        tree_of(self.fields or ())
        if self.mode == "upsert" and not self.keys:
            raise refuse("keys", "an upsert needs the fields that identify a record.")
        if self.mode == "upsert" and not self.provider_enforces_unique:
            raise refuse(
                "mode",
                "an upsert resends requests, which is safe only if the API keeps one record for "
                "each key. If it does, say so with `provider_enforces_unique: true`.",
            )
        if (template := template_of(self)).kind:
            self._check_body(template, template.kind, may_batch=True)

    def _check_body(self, template: Template, name: str, may_batch: bool) -> None:
        if not (template.is_form or isinstance(template.json_body(), dict)):
            raise refuse(name, "must be a JSON object, to which the records are added.")
        if may_batch and self.batch_size and not self._records_path:
            raise refuse("records", f"is required, to say where a batch goes in `{name}`.")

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
        if self.mirrors:
            self._mirror(transaction, stream)
            return
        if deletes_of(stream):
            raise refuse("mode", "must be mirror, as the source has deletes.")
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
        client = self._client(context)
        send_of = partial(Send, client, packer, rules, stream.log)
        Sender(client, rules, transaction, stream, send_of).send_all(packer.batches(stream))

    def _requests(self) -> dict[Action, Request]:
        return requests_of(
            self, self._creates_by, self.create, self.update, self.delete, self._may_create_again
        )

    @property
    def _creates_by(self) -> str:
        return (self.create and self.create.method) or self.method

    @property
    def _may_create_again(self) -> bool:
        return self.provider_enforces_unique or self._creates_by == "PUT"

    def _mirror(self, tally: Tally, stream: Stream) -> None:
        from levada_rest.write.mirroring import Mirroring, Wishes

        context, requests, replica = tally.context, self._requests(), replica_of(stream)
        if not (keys := self.keys or stream.keys or source_key(stream.schema)):
            raise refuse("keys", "a mirror needs the fields that identify a record.")
        wishes = Wishes(stream, keys, [name for each in requests.values() for name in each.names])
        mirroring = Mirroring(requests, tally, stream, self.id_path, self.fields)
        plan = replica.compare(
            wishes.all(self.fields, self.loaded_at_field),
            wishes.columns,
            wishes.keys_of,
            mirroring.needs_ids,
            "always"
            if self._may_create_again
            else "same request"
            if self.idempotency_header
            else "never",
            [name for name in requests["create"].in_url if name in requests["delete"].in_url],
        )
        tally.skipped += plan.idle
        if context.dry_run:
            tally.deleted += plan.delete
            counts = f"{plan.create:,} created, {plan.update:,} updated and {plan.delete:,} deleted"
            context.note(f"{shown(self.address)} would have records {counts}.")
            return
        # Deletes come first, as what is gone may hold a value that the API keeps unique.
        for action in ("delete", "update", "create"):
            request, is_safe = requests[action], self._may_create_again or action != "create"
            size = None if request.is_for_one else self.batch_size
            results = self.results if size or action == "create" else None
            header = self.idempotency_header
            may_split = self.atomic_batches or is_safe
            rules = Rules(self.success_status, results, header, is_safe or bool(header), may_split)
            records = None if action == "delete" else self._records_path
            packer = Packer(request.template, Bodies(None, ()), (), False, size, records)
            mirroring.send(action, replica.changes(action), self._client(context), packer, rules)
        replica.finish()

    @property
    def _records_path(self) -> str | None:
        return self.records if paths.steps_of(self.records or "") != () else None

    def _client(self, context: Context) -> Client:
        # The job's `speed.concurrency` is no leave to give up the order of requests.
        return Client(context, self, self.concurrency or 1)


@hookimpl
def levada_writers() -> dict[str, type[Writer]]:
    return {"rest": RestWriter}
