"""What a format with types of its own adds to a file writer."""

from typing import IO

import pyarrow as pa

TIME_AS_TEXT = "levada:time"
"""The `native` type of a text column that holds times of day."""


class TypedFiles:
    """A second base for a FileWriter whose files state their types, which must then agree."""

    __slots__ = ()

    def fields_of(self, file: IO[bytes]) -> list[pa.Field]:
        """A file's columns, as `encode` would have to get them to store the same types."""
        raise NotImplementedError

    def portable(self, field: pa.Field) -> pa.Field:
        """A type that more programs read. A new column gets it if all of its values fit."""
        return field
