"""YAML and JSON job files, read as written and with the line of every key."""

import io
import os
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import IO, Any

from levada.errors import JobError, Problem
from levada_toolkit.text import Comment, Text

MAX_BYTES = 10_000_000
MAX_VALUES = 200_000
_CACHED_CHARACTERS = 10_000


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return text_in(file, str(path))
    except OSError as error:
        raise JobError(f"cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise JobError(f"cannot read {str(path)!r}: {error}.") from None


def text_in(file: IO[bytes], name: str) -> str:
    if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise JobError(f"{name} is larger than {MAX_BYTES:,} bytes; is it really a job file?")
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise JobError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def _tally(name: str) -> Callable[[], None]:
    numbers = count(1)

    def tally() -> None:
        if next(numbers) > MAX_VALUES:
            raise JobError(f"{name} expands to more than {MAX_VALUES:,} values.")

    return tally


@lru_cache(maxsize=256)  # A workflow, and the monitor, read the same files again and again.
def _composed(text: str, name: str) -> Any:
    import yaml

    tally = _tally(name)

    class Loader(yaml.BaseLoader):
        def compose_node(self, parent: Any, index: Any) -> Any:
            tally()  # A long file is refused before all of it is parsed.
            return super().compose_node(parent, index)

    return yaml.compose(text, Loader)


def parse(text: str, path: Path | None = None) -> Any:
    """Dicts, lists and `Text` scalars, each with a `place` for messages."""
    import yaml

    name = str(path or "the value")
    if path and path.suffix == ".json":
        text = text.replace("\t", " ")  # JSON may be indented by tabs; YAML may not.
    problems: list[str] = []
    tally = _tally(name)

    def convert(node: Any) -> Any:
        tally()
        if isinstance(node, yaml.SequenceNode):
            return [convert(item) for item in node.value]
        place = f"{name}, line {node.start_mark.line + 1}" if path else ""
        if isinstance(node, yaml.ScalarNode):
            if node.tag.startswith("!") and not node.value:  # YAML takes !Bang99 for a tag.
                problems.append(f"{place or name}: put quotes around a value that begins with !.")
            value = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            folder = path.absolute().parent if path else None
            return Text.of(value, plain=node.style is None, folder=folder, place=place)
        own, merged = {}, {}  # type: ignore[var-annotated]
        for key, value in ((convert(k), convert(v)) for k, v in node.value):
            if not isinstance(key, Text):
                problems.append(f"{place}: a name must be text. Put quotes around {{braces}}.")
            elif key == "<<" and key.plain:
                for block in value if isinstance(value, list) else [value]:
                    merged = (block if isinstance(block, dict) else {}) | merged
            elif key in own:
                problems.append(f'{getattr(key, "place", "")}: "{key}" is given twice.')
            else:
                own[key] = value
        return merged | own

    try:
        root = (_composed if len(text) <= _CACHED_CHARACTERS else _composed.__wrapped__)(text, name)
        data = {} if root is None else convert(root)
    except yaml.MarkedYAMLError as error:
        # The parser's own text quotes the line, which may hold a secret.
        line = error.problem_mark.line if error.problem_mark else 0
        unquoted = re.search(r"[{\[,][^\"']*[{\[]", "".join(text.splitlines()[line : line + 1]))
        hint = (
            " Inside { } or [ ], put quotes around a placeholder or a path such as a[0]."
            if unquoted
            else ""
        )
        problem = re.sub(r"(alias|anchor|handle) '.*'", r"\1", error.problem or "")
        raise JobError(f"{name}, line {line + 1}: not valid YAML: {problem}.{hint}") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise JobError(f"{name} has control characters or endless nesting.") from None
    if problems:
        raise JobError(*problems)
    return data


def read_document(path: Path) -> dict[str, Any]:
    return as_block(parse(read_text(path), path), str(path))


def as_block(data: Any, what: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise JobError(f"{what} must be a block of names and values, in YAML or JSON.")
    return data


def located(problems: Iterable[Problem], data: Any, prefix: str = "") -> list[Problem]:
    """The problems with the file and line that their paths lead to in `data`."""
    found = []
    for problem in problems:
        node, place = data, _place(data)
        for key in problem.path:
            if isinstance(node, dict) and key in node:
                place = _place(next(k for k in node if k == key)) or place
                node = node[key]
            elif isinstance(node, list) and isinstance(key, int) and key < len(node):
                node = node[key]
                place = _place(node) or place
        where = ", ".join(part for part in (place, prefix) if part)
        found.append(Problem(f"{where}: {problem}" if where else str(problem)))
    return found


def at_line(text: str, message: str) -> Problem:
    """A problem with a name or value, after the place where it was written, if that is known."""
    return Problem(f"{place}: {message}" if (place := _place(text)) else message)


def _place(node: Any) -> str:
    first = next(iter(node), None) if isinstance(node, dict) else node
    return str(getattr(first, "place", ""))


def merged(base: Any, over: Any) -> Any:
    """Blocks are merged key by key, unless they name different components."""
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    if "type" in over and base.get("type", over["type"]) != over["type"]:
        return over
    both = {key: merged(base.get(key), value) for key, value in over.items()}
    return both | {key: value for key, value in base.items() if key not in over}


def assignments(pairs: Iterable[str], flag: str) -> dict[str, Any]:
    """`a.b=1` arguments as nested job data. A value in [ ] or { } is YAML."""
    data: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name:
            raise JobError(f"{flag} takes name=value.")
        nested = text[:1] + text[-1:] in ("[]", "{}") and not re.fullmatch(r"\{\w+\}", text)
        value = parse(text) if nested else Text.of(text, plain=bool(text))
        for key in reversed(name.split(".")):
            value = {key: value}
        data = merged(data, value)
    return data


def to_yaml(data: Any, blocks: bool = False) -> str:
    """A job file that reads back as `data`. With `blocks`, text of several lines is under a `|`."""
    import yaml

    class Dumper(yaml.SafeDumper):
        def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
            super().increase_indent(flow, False)

        def ignore_aliases(self, data: Any) -> bool:
            return True

    def bare(dumper: Dumper, value: object) -> Any:
        text = str(value)
        return dumper.represent_scalar(dumper.resolve(yaml.ScalarNode, text, (True, False)), text)

    def string(dumper: Dumper, value: str) -> Any:
        if getattr(value, "plain", False):
            return bare(dumper, value)
        numeric = re.fullmatch(r"-?\d[\d.eE+-]*", value)  # YAML itself takes 1e5 for text.
        style = "|" if blocks and "\n" in value else numeric and "'"
        return dumper.represent_scalar("tag:yaml.org,2002:str", str(value), style)

    mark, comments = f"comment{os.urandom(8).hex()}", list[str]()

    def comment(dumper: Dumper, value: Comment) -> Any:
        comments.append(re.sub(r"[^ -~]", "?", value))
        return bare(dumper, mark)

    Dumper.add_representer(Comment, comment)
    Dumper.add_representer(Decimal, bare)
    Dumper.add_representer(str, string)
    Dumper.add_multi_representer(str, string)
    Dumper.add_multi_representer(dict, Dumper.represent_dict)
    text = yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=1000)
    return re.sub(f"{mark}: null", lambda _: f"# {comments.pop(0)}", text)
