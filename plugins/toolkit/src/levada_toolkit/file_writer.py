"""The base of writers of a file format: any storage, and output that appears whole or not at all."""

from typing import IO, Any

from attrs import define, field, frozen

from levada.contract import Condition, Context, Receipt, Stream, Upload, Writer
from levada.errors import LevadaError
from levada.options import option
from levada_toolkit.values import Location


@define
class Publication:
    """The files of one step, staged until commit."""

    context: Context
    uploads: dict[str, Upload] = field(factory=dict)

    def commit(self) -> Receipt:
        files = [{"path": path, **upload.publish()} for path, upload in self.uploads.items()]
        return Receipt(details={"files": files})

    def abort(self) -> None:
        for upload in self.uploads.values():
            upload.discard()


@frozen
class FileWriter(Writer):
    """A subclass implements `encode`."""

    path: Location = option(help="A file or URL, which may hold `{table}`; `-` is standard output.")
    storage: dict[str, Any] = option({}, help="Options of the path's storage.")
    if_absent: bool = option(False, help="Write only if there is no such file yet.")
    overwrite: bool = option(False, help="Replace the version that was there as the run began.")

    def encode(self, context: Context, stream: Stream, file: IO[bytes]) -> None:
        """Write one table to one file, which stays open."""
        raise NotImplementedError

    def check(self, context: Context) -> None:
        context.storage(self.path, self.storage)

    def begin(self, context: Context) -> Publication:
        return Publication(context)

    def create(self, publication: Publication, table: str) -> IO[bytes]:
        """Stage the file for a table."""
        path, context = self.path.replace("{table}", table), publication.context
        if path in publication.uploads:
            raise LevadaError(f"two tables would be written to {path}. Put {{table}} in the path.")
        condition = Condition("if_absent" if self.if_absent else None)
        upload = context.storage(path, self.storage).create(context, path, condition)
        publication.uploads[path] = upload
        return upload.file

    def write(self, transaction: Publication, stream: Stream) -> None:
        self.encode(transaction.context, stream, self.create(transaction, stream.table))
