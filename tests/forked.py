"""Processes that start at once, for commands and for kills: forks of one that is warm."""

import atexit
import multiprocessing
import os
import runpy
import sys
import tempfile
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

from tests.bench.measure import LEVADA, ROOT

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["__main__", "tests.warm"])


@cache
def _start_server():
    """It ignores our `sys.path`, and says nothing of a module that it then cannot preload."""
    with patch.dict(os.environ, PYTHONPATH=str(ROOT)):
        forkserver.ensure_running()


def _call(environment, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    function(*arguments)


def start(function, *arguments):
    """A process that makes this call, in the caller's folder and environment."""
    _start_server()
    process = context.Process(target=_call, args=(dict(os.environ), function, arguments))
    process.start()
    return process


def exit_code(function, *arguments):
    process = start(function, *arguments)
    try:
        process.join(100)
        assert process.exitcode is not None, "the process hangs"
        return process.exitcode
    finally:
        process.kill()


def _command(folder, environment, arguments):
    os.environ.update(environment)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        mode = "w" if number else "r"
        with open(Path(folder, name) if number else os.devnull, mode) as file:
            os.dup2(file.fileno(), number)
        setattr(sys, name, open(number, mode, 1, "utf-8", "backslashreplace", closefd=False))  # noqa: SIM115
    sys.argv[:] = [str(LEVADA), *arguments]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing would leave without them.


def command(arguments, environment):
    """The exit code, output and messages of the installed command."""
    with tempfile.TemporaryDirectory() as folder:
        code = exit_code(_command, folder, environment, arguments)
        return code, *(Path(folder, name).read_text("utf-8") for name in ("stdout", "stderr"))
