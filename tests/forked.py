"""Processes that start at once, for tests of what a kill leaves: forks of one that is warm."""

import multiprocessing
import os
from functools import cache
from multiprocessing import forkserver
from unittest.mock import patch

from tests.bench.measure import ROOT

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
