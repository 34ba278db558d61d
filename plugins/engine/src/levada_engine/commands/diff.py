"""`diff`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from levada.hooks import hookimpl
from levada_engine.commands import arguments as a
from levada_engine.commands.output import printable, say
from levada_engine.commands.startup import import_libraries, keep_to_the_cores

if TYPE_CHECKING:
    from levada_engine.comparing.result import Difference

_MEANINGS = {
    "missing": "missing from the target",
    "extra": "extra in the target",
    "changed": "changed",
    "null_keys": "with a null key",
    "duplicate_keys": "with a duplicate key",
}


def diff(
    source: a.Source,
    target: Annotated[str, Argument(help="What to compare it with.")],
    key: Annotated[
        list[str] | None, Option(help="A key; repeat, or use commas. Unset, the primary key.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(help="A field to leave out; repeat.")] = None,
    reader: a.ReaderName = None,
    target_reader: Annotated[str | None, Option("--to", help="The target's reader.")] = None,
    source_table: a.SourceTable = None,
    query: a.Query = None,
    table: Annotated[str | None, Option(help="The target's table.")] = None,
    r: a.ReaderOptions = None,
    w: Annotated[
        list[str] | None, Option("-w", help="An option of the target's reader: key=value.")
    ] = None,
    as_json: a.AsJson = False,
    verbose: a.Verbose = 0,
    env_file: a.EnvFile = None,
) -> None:
    """Compare a source and a target by key and by value.

    Exits with 0 if they are equal, 1 if they differ, and 2 if they cannot be compared.
    """
    keep_to_the_cores()
    import_libraries()
    import sys

    import msgspec

    import levada_engine
    from levada_engine.jobs.shorthand import source_options

    sys.setswitchinterval(0.0005)
    found = levada_engine.diff(
        source,
        target,
        keys=[name for names in key or () for name in names.split(",")],
        ignore=[name for names in ignore or () for name in names.split(",")],
        source_options=source_options(r or (), source_table, reader, query),
        target_options=source_options(w or (), table, target_reader),
    )
    tables = found.tables or [found]
    for note in dict.fromkeys(note for each in tables for note in each.notes):
        say(note)
    if as_json:
        print(msgspec.json.encode(found).decode())
    for line in () if as_json else (line for each in tables for line in _lines(each)):
        print(printable(line))
    raise typer.Exit(int(not found.equal))


def _lines(found: "Difference") -> list[str]:
    counts = [
        f"{getattr(found, kind):,} {kind}" for kind in ("same", "missing", "extra", "changed")
    ]
    lines = [
        f"{found.table}: {'equal' if found.equal else 'not equal'}. {found.source_rows:,} records "
        f"in the source and {found.target_rows:,} in the target: {', '.join(counts)}."
    ]
    for kind, meaning in _MEANINGS.items():
        if count := getattr(found, kind):
            fields = [f"{name} in {n:,}" for name, n in found.fields.items() if kind == "changed"]
            lines.append(f"{count:,} {meaning}" + f" ({', '.join(fields)})" * bool(fields) + ":")
            lines += [f"  {_example(each)}" for each in found.examples[kind]]
    return lines


def _example(example: dict[str, Any]) -> str:
    def shown(text: str | None) -> str:
        return "null" if text is None else '"' + text.replace("\n", "\\n") + '"'

    named = example.get("key") or example["record"]
    line = ", ".join(f"{name} = {shown(text)}" for name, text in named.items())
    for name, ends in example.get("fields", {}).items():
        line += f"; {name}: {shown(ends['source'])} -> {shown(ends['target'])}"
    times = f"{example['times']:,} times " if "times" in example else ""
    return line + (f" ({times}in the {example['in']})" if "in" in example else "")


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"diff": diff}
