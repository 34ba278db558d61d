"""Starts runs and previews in processes of their own, so that a run outlives the monitor."""

import pickle
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread
from typing import Any

from levada.errors import LevadaError
from levada_engine import Request
from levada_toolkit.secrets import is_secret_name

PREVIEW_SECONDS, START_SECONDS = 60, 120


def start(request: Request, folder: Path, variables: Mapping[str, str]) -> str:
    """Returns the run's id once the journal has it; raises if it did not start.

    As in a terminal, the engine chooses the run: it may finish an earlier one.
    """
    process, answer = _spawn("run", request, folder, variables)
    if not wait([answer], START_SECONDS).done:
        process.terminate()
        raise LevadaError(f"the run did not start within {START_SECONDS} seconds, and was stopped.")
    return str(_result(answer))


def preview(job: dict[str, Any], folder: Path, variables: Mapping[str, str]) -> dict[str, Any]:
    process, answer = _spawn("preview", job, folder, variables)
    if not wait([answer], PREVIEW_SECONDS).done:
        process.terminate()
        raise LevadaError(f"the source gave no preview within {PREVIEW_SECONDS} seconds.")
    return dict(_result(answer))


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
