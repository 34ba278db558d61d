"""Partition values as the names of folders, spelt so that Spark, DuckDB and Arrow agree on them."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import LevadaError
from levada_toolkit.columns import Column, Profile, kind_of_type, marked, meta_of, text_field
from levada_toolkit.columns.inference import inspect
from levada_toolkit.columns.native import as_one_key
from levada_toolkit.files.lakes import NULL
from levada_toolkit.fit import fit
from levada_toolkit.forms import as_typed, native_text
from levada_toolkit.values import scheme_of

Key = tuple[str | None, ...]  # A partition's values, as `spelled` gives them.
# Hive's own list, and what Windows forbids. Other letters stay: Spark decodes no UTF-8.
_UNSAFE = r"""[\x00-\x1f\x7f"#%'*/:<=>?\[\\\]^{|}]"""
_IN_NAME = re.compile(rf"{_UNSAFE}|^[.~ ]| \Z")
_IN_VALUE = re.compile(rf"{_UNSAFE}|[. ]\Z|^(?i:n)(?=(?i:ull)\Z)")
_ASCII = re.compile(r"[\x00-\x7f]")
_NAME_BYTES, _PATH_BYTES = 255, 950  # The second leaves room for a file's name in an object's key.


def _escaped(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())


def spelled(values: pa.Array) -> list[str | None]:
    """One text for each value, which stays the same when its type is widened."""
    texts, kind = native_text(as_one_key(values)), kind_of_type(values.type)
    if kind in ("decimal", "timestamp", "time"):
        texts = pc.replace_substring_regex(texts, r"(?:(\.\d*[1-9])|\.)0*(Z?)$", r"\1\2")
    if kind == "timestamp":
        texts = pc.replace_substring(texts, "T", " ")
    return list(texts.to_pylist())


def cells(name: str, texts: Sequence[str | None]) -> Column:
    """The values of folders, settled as one column of a CSV file would be."""
    field, values = text_field(name), pa.array(texts, pa.string())
    return Column(marked(field, profile=inspect(values, meta_of(field), Profile())), values)


def found_field(name: str, texts: Collection[str | None]) -> pa.Field:
    """For another program's folders. Numbers such as 1.1 and 1.10 must not become one partition."""
    field, values = as_typed(cells(name, list(texts)))
    is_merged = meta_of(field).guessed and len(pc.unique(values)) < len(texts)
    return pa.field(name, pa.string()) if is_merged else field


def typed(field: pa.Field, texts: Sequence[str | None]) -> pa.Array | None:
    """The values of folders in a field's type; None if one of them has no such reading."""
    column, misfits = fit(cells(field.name, texts), field.type)
    return None if misfits else column.values


class Folders:
    """Names the folder of each partition. One that is there keeps its spelling."""

    def __init__(self, root: str, names: Sequence[str], known: Iterable[tuple[Key, str]]) -> None:
        self._root, self._known = root, dict(known)
        self._names = [_IN_NAME.sub(_escaped, name) for name in names]
        self._folded = {
            _fold(folder[: end.end()]): folder[: end.end()]
            for folder in self._known.values()
            for end in re.finditer("/", folder)
        }
        self._is_case_blind: bool | None = False if scheme_of(root) else None

    def of(self, key: Key) -> str:
        """Below the root, and ending in a slash. Raises LevadaError if no folder can say this."""
        if key in self._known:
            return self._known[key]
        folder = ""
        for name, value in zip(self._names, key, strict=True):
            if value == NULL:
                raise LevadaError(f'column "{name}": a folder of the text {NULL} stands for null')
            own = f"{name}={NULL if value is None else _IN_VALUE.sub(_escaped, value)}/"
            if self._is_taken(folder + own):
                own = f"{name}={_ASCII.sub(_escaped, value or '')}/"
            if self._is_taken(folder + own):  # They differ in other letters only.
                raise LevadaError(f'column "{name}": this disk takes "{value}" for another value')
            folder += own
            if (
                len(own.encode()) > _NAME_BYTES + 1
                or len((self._root + folder).encode()) > _PATH_BYTES
            ):
                raise LevadaError(
                    f'column "{name}": the value is too long for the name of a folder'
                )
        return folder

    def _is_taken(self, folder: str) -> bool:
        """Whether this disk would take it for the folder of another value."""
        if self._folded.setdefault(_fold(folder), folder) == folder:
            return False
        if self._is_case_blind is None:
            self._is_case_blind = is_case_blind(self._root)
        return self._is_case_blind


def _fold(folder: str) -> str:
    return unicodedata.normalize("NFD", folder).casefold()


def is_case_blind(folder: str) -> bool:
    import tempfile

    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    with tempfile.NamedTemporaryFile(prefix=".levada-a", dir=folder) as file:
        return os.path.exists(os.path.join(folder, os.path.basename(file.name).upper()))
