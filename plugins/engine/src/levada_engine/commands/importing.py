"""`import`."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from levada.hooks import hookimpl
from levada_engine.commands import arguments as a


def import_job(
    kind: Annotated[str, Argument(help="What the input is, such as curl or dataworks.")],
    source: Annotated[str, Argument(help="The command or file; - is standard input.")] = "-",
    endpoint: Annotated[str | None, Option(help="Print only an entry for `endpoints`.")] = None,
    param: a.Params = None,
    options: Annotated[
        list[str] | None, Option("-o", help="An importer option: key=value.")
    ] = None,
) -> None:
    """Print a job file made from something else."""
    from levada.registry import registry
    from levada_engine.jobs.document import assignments, to_yaml
    from levada_toolkit.options import build

    flags = {"endpoint": endpoint, "params": a.params_of(param)}
    given = {name: value for name, value in flags.items() if value} | assignments(
        options or (), "-o"
    )
    importer = build(registry().load("importer", kind), given)
    print(to_yaml(importer.convert(sys.stdin.read() if source == "-" else source)), end="")


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"import": import_job}
