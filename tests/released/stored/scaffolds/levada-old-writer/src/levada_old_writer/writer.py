"""`write: old-writer`."""

import json
from typing import IO, ClassVar

from attrs import frozen
from levada.contract import Context, Form, Stream, Writer
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.file_writer import FileWriter


@frozen
class OldWriterWriter(FileWriter):
    """Write each record as a JSON array on a line of its own."""

    form: ClassVar[Form] = "json"  # Each value comes as its exact JSON text, or as None.
    header: bool = option(True, help="Start with a line of the field names.")

    def encode(self, context: Context, stream: Stream, file: IO[bytes]) -> None:
        if self.header:
            file.write(f"{json.dumps(stream.schema.names)}\n".encode())
        for batch in stream:
            for record in batch.to_pylist():
                values = ", ".join(value or "null" for value in record.values())
                file.write(f"[{values}]\n".encode())


@hookimpl
def levada_writers() -> dict[str, type[Writer]]:
    return {"old-writer": OldWriterWriter}
