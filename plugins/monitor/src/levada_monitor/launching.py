"""Starts runs and previews in processes of their own, so that a run outlives the monitor."""

import pickle
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread
from typing import Any, cast

from levada.errors import LevadaError
from levada_engine import Request
from levada_monitor.forecast import Forecast, forecast
from levada_monitor.states import Change, States
from levada_toolkit.secrets import is_secret_name

PREVIEW_SECONDS, START_SECONDS = 90, 120
_UNCHECKED = "the job was not checked"


def start(
    request: Request,
    folder: Path,
    variables: Mapping[str, str],
    agreed: str | None,
    adopts: bool = False,
) -> str | Forecast:
    """The run's id once the journal has it; or its forecast, if that has not the `agreed` gist."""
    late = "the run did not start"
    return cast(str | Forecast, _ask("run", (request, agreed, adopts), folder, variables, late))


def resolve(run: str, delivered: bool, folder: Path, variables: Mapping[str, str]) -> None:
    _ask("resolve", (run, delivered), folder, variables, "the state store did not answer")


def state(
    request: Request, change: Change | None, folder: Path, variables: Mapping[str, str]
) -> States:
    late = "the state store did not answer"
    return cast(States, _ask("state", (request, change), folder, variables, late))


def needs_process(request: Request, folder: Path, variables: Mapping[str, str]) -> bool:
    """One takes long to start, and a forecast needs it only for its own folder or passwords."""
    stands_alone = request.file and not (request.params or request.bind)
    return bool(variables) or not (stands_alone or folder == Path.cwd())


def foresee(request: Request, folder: Path, variables: Mapping[str, str]) -> Forecast | None:
    if not needs_process(request, folder, variables):
        return forecast(request)
    return cast(Forecast | None, _ask("forecast", request, folder, variables, _UNCHECKED))


def problems(request: Request, folder: Path, variables: Mapping[str, str]) -> list[str]:
    return list(_ask("check", request, folder, variables, _UNCHECKED))


def preview(arguments: tuple[Any, ...], folder: Path, variables: Mapping[str, str]) -> Any:
    """`arguments` are those of `editor.previewing.preview`."""
    return _ask("preview", arguments, folder, variables, "the source gave no preview")


def _ask(task: str, subject: object, folder: Path, variables: Mapping[str, str], late: str) -> Any:
    process, answer = _spawn(task, subject, folder, variables)
    seconds = START_SECONDS if task == "run" else PREVIEW_SECONDS
    if not wait([answer], seconds).done:
        process.terminate()
        raise LevadaError(f"{late} within {seconds} seconds, and was stopped.")
    return _result(answer)


def _spawn(
    task: str, subject: object, folder: Path, variables: Mapping[str, str]
) -> tuple[subprocess.Popen[bytes], Future[bytes]]:
    if not folder.is_dir():
        raise LevadaError(f"the folder {folder} no longer exists.")
    # With -P no file in the jobs' folder can stand in for a module.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "levada_monitor.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=folder,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    secrets = [value for name, value in variables.items() if is_secret_name(name)]
    with process.stdin:
        pickle.dump((task, subject, dict(variables), secrets), process.stdin)
    answer, output = Future[bytes](), process.stdout

    def listen() -> None:
        with process:
            answer.set_result(output.read())

    Thread(target=listen, daemon=True).start()
    return process, answer


def _result(answer: Future[bytes]) -> Any:
    if not answer.result():
        raise LevadaError("the job's process ended unexpectedly. Try the job in a terminal.")
    if isinstance(result := pickle.loads(answer.result()), LevadaError):
        raise result
    return result
