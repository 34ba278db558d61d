"""The `levada` command: a shell around the commands that plugins register."""

import atexit
import gc
import io
import json
import os
import sys
import traceback
from typing import Annotated, Any

from levada.errors import JobError, LevadaError
from levada.secrets import redact


def _app(arguments: list[str]) -> Any:
    # Imported only now that the garbage collector has been told to wait.
    from importlib import metadata

    import typer

    from levada.registry import registry

    def options(
        version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
        debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
    ) -> None:
        """Move records between APIs, files, databases and object storage, unchanged."""
        if version:
            print("levada", metadata.version("levada-kernel"))
            raise typer.Exit

    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.info.context_settings = {"help_option_names": ["-h", "--help"]}
    app.callback(invoke_without_command=True, no_args_is_help=True)(options)
    names = registry().names("command")
    called = [name for name in arguments[:1] if name in names]
    for name in called or ([] if arguments == ["--version"] else names):
        try:
            command = registry().load("command", name)
        except JobError:
            if called:
                raise
            continue
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    # Records are many small objects without cycles, and the last collection only delays the exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if hasattr(sys.stdout, "reconfigure"):  # Data is not limited to the locale's characters.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if "--debug" in sys.argv:
        os.environ["LEVADA_DEBUG"] = "1"
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    try:
        sys.exit(_app(arguments)(arguments, prog_name="levada", standalone_mode=False))
    except Exception as error:
        if os.environ.get("LEVADA_DEBUG"):
            print(redact(traceback.format_exc()), file=sys.stderr)
        known = isinstance(error, LevadaError)
        message = redact(str(error) if known else f"{error!r} (--debug shows the traceback)")
        said = f"Error: {message}"
        if usage := getattr(error, "format_message", None):  # typer's; it may quote a password.
            error.show(shown := io.StringIO())  # type: ignore[attr-defined]
            message, said = redact(usage()), redact(shown.getvalue().rstrip())
        print(said, file=sys.stderr)
        if "--json" in arguments:
            counts = ("read", "written", "rejected", "filtered", "in_doubt", "deleted")
            empty = dict.fromkeys(("notes", "warnings", "steps"), ()) | dict.fromkeys(counts, 0)
            print(json.dumps(empty | {"run": None, "status": "failed", "error": message}))
        sys.exit(getattr(error, "exit_code", 1))
