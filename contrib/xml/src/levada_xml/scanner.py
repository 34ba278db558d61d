"""Finds the records in a document that arrives in pieces, and builds no other element."""

from functools import lru_cache
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from levada.errors import LevadaError
from levada_xml.elements import NIL

MAX_RECORD_MB = 64
MAX_DEPTH = 200
_SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance"
_SEPARATOR = "\x01"  # No XML document can hold it.
_PLACES_SHOWN = 12


@lru_cache(maxsize=4096)
def _written(name: str) -> str:
    """A name with the document's own prefix, from expat's namespace, name and prefix."""
    match name.split(_SEPARATOR):
        case [space, "nil", _] if space == _SCHEMA_INSTANCE:
            return NIL
        case [_, local, prefix]:
            return f"{prefix}:{local}"
        case parts:
            return parts[-1]


class Scanner:
    def __init__(self, name: str, records: str | None, encoding: str | None = None) -> None:
        self._name, self._records = name, records
        self._wanted = records.split("/") if records else None
        self._path = [""]  # So that a path that starts with a slash matches from the root.
        self._found: list[tuple[int, Element]] = []
        self._fed = self._mark = 0
        self._first_tag: str | None = None
        self._places: dict[str, None] = {}
        self._tags: dict[str, str] = {}  # By namespace, how the records' name was first written.
        self._has_parent = self._has_others = False
        self._parser = parser = expat.ParserCreate(encoding, namespace_separator=_SEPARATOR)
        parser.namespace_prefixes = parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.StartDoctypeDeclHandler, parser.CharacterDataHandler = self._doctype, self._text

    def feed(self, chunk: bytes) -> list[tuple[int, Element]]:
        """The records that end in this piece, with their lines. An empty piece is the last."""
        try:
            self._parser.Parse(chunk, not chunk)
        except expat.ExpatError as error:
            raise self._error(f"not well-formed XML: {expat.ErrorString(error.code)}.") from None
        except (ValueError, LookupError) as error:
            raise self._error(f"{error}. Convert the file to UTF-8.") from None
        self._fed += len(chunk)
        if self._fed - self._mark > MAX_RECORD_MB << 20:
            raise self._error(
                f"a record is larger than {MAX_RECORD_MB} MB. Set `records` to a smaller element."
            )
        if not chunk and self._first_tag is None:
            self._require_empty()
        found, self._found = self._found, []
        return found

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        """Outside the records. Inside, leaner handlers take over, as most elements are there."""
        self._path.append(tag := _written(name))
        if len(self._path) > MAX_DEPTH + 1:
            raise self._too_deep()
        self._mark = self._parser.CurrentByteIndex
        if _SEPARATOR in name and self._wanted:
            self._refuse_aliases(name.partition(_SEPARATOR)[0], tag, self._wanted[-1])
        if self._is_record(tag):
            self._first_tag = tag
            self._build(name, attributes)
        else:
            self._pass_over()

    def _end(self, name: str) -> None:
        self._path.pop()

    def _text(self, text: str) -> None:
        """A root such as <Error>denied</Error> is no empty list."""
        self._has_others |= bool(text.strip()) and self._is_parent(self._path)

    def _refuse_aliases(self, space: str, tag: str, wanted: str) -> None:
        if tag.rpartition(":")[2] == wanted.rpartition(":")[2]:
            first = self._tags.setdefault(space, tag)
            if first != tag and wanted in (first, tag):
                raise self._error(
                    f"<{first}> and <{tag}> are the same element, and `records` names only one. "
                    "Give their namespace one prefix."
                )

    def _build(self, name: str, attributes: dict[str, str]) -> None:
        parser, builder, line = self._parser, TreeBuilder(), self._parser.CurrentLineNumber
        depth = outside = len(self._path) - 2

        def start(name: str, attributes: dict[str, str]) -> None:
            nonlocal depth
            if (depth := depth + 1) > MAX_DEPTH:
                raise self._too_deep()
            if attributes:
                attributes = {_written(key): text for key, text in attributes.items()}
            builder.start(_written(name), attributes)

        def end(name: str) -> None:
            nonlocal depth
            element = builder.end(_written(name))
            if (depth := depth - 1) == outside:
                self._found.append((line, element))
                self._mark = parser.CurrentByteIndex
                self._path.pop()
                parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
                parser.CharacterDataHandler = None

        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler = builder.data
        start(name, attributes)

    def _too_deep(self) -> LevadaError:
        return self._error(f"elements are nested more than {MAX_DEPTH} deep.")

    def _is_record(self, tag: str) -> bool:
        if self._wanted:
            return self._path[-len(self._wanted) :] == self._wanted
        if len(self._path) == 3 and self._first_tag not in (None, tag):
            raise self._error(
                f"the root holds both <{self._first_tag}> and <{tag}>. "
                f"Say which are the records, as in `records: {tag}`."
            )
        return len(self._path) == 3

    def _pass_over(self) -> None:
        """Notes what tells a document without records from a wrong `records`."""
        if self._first_tag is not None:
            return
        if len(self._places) < _PLACES_SHOWN:
            self._places["/".join(self._path)] = None
        self._has_parent |= self._is_parent(self._path)
        self._has_others |= self._is_parent(self._path[:-1])

    def _is_parent(self, path: list[str]) -> bool:
        above = (self._wanted or [])[:-1]
        return path[-len(above) :] == above if above else len(path) == 2

    def _require_empty(self) -> None:
        if self._has_others and not self._wanted:
            root = next(iter(self._places))[1:]
            raise LevadaError(
                f"{self._name} has no records: its root <{root}> holds only text. "
                f"To read that as a record, set `records: {root}`."
            )
        if self._has_others or not self._has_parent:
            raise LevadaError(
                f'{self._name} has no element "{self._records}" (records). '
                f"Found: {', '.join(self._places)}."
            )

    def _doctype(self, name: str, system: str | None, public: str | None, inline: int) -> None:
        # With a DTD left unread, expat would drop its entities from attributes without a word.
        if system or inline:
            raise self._error(
                "it has a DTD, which is never read, as its entities could fetch other files or "
                "expand without bound. Remove the <!DOCTYPE ...> declaration."
            )

    def _error(self, message: str) -> LevadaError:
        return LevadaError(f"{self._name}, line {self._parser.CurrentLineNumber}: {message}")
