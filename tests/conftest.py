import gc
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from levada import secrets
from tests import forked, servers
from tests.bench.measure import LEVADA, compile_levada

FEW_BUT_LONG = re.compile("browser|cluster|following|histories|limits|losses|real_servers|scaffold")

READ_AT_START = re.compile("PYTHON|TZ|LANG|LC_|TMPDIR")
AT_START = {}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=35, database=None)
settings.load_profile("seeded")
# Else it parses every module that gets imported, and mixes their constants into its examples,
# which then depend on the tests that the process has run before.
providers._get_local_constants = providers.Constants


def pytest_configure(config):
    """Where Python may not write bytecode, each of the many processes would compile Levada anew."""
    gc.set_threshold(200_000)
    if not hasattr(config, "workerinput"):
        compile_levada()
        _prefer_memory_to_disk()
    AT_START.update(os.environ)


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no process is left to finish alone."""
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (not FEW_BUT_LONG.search(item.path.stem), -sizes[item.path]))


def pytest_collection_finish():
    """Else every full collection would walk all the test modules, and what they import."""
    gc.freeze()
    gc.set_threshold(50_000)


def _prefer_memory_to_disk():
    """Each run syncs a journal and a target. A killed process loses nothing of either here too."""
    memory = "/dev/shm"
    if "TMPDIR" not in os.environ and os.access(memory, os.W_OK):
        has_room = shutil.disk_usage(memory).free > 16 << 30
        if has_room and not os.statvfs(memory).f_flag & os.ST_NOEXEC:
            os.environ["TMPDIR"] = tempfile.tempdir = memory


@pytest.fixture(scope="session", autouse=True)
def shared_servers():
    with servers.shared_servers:
        yield


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """Apart, as pytest lists its own folder to number each new one."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def isolated(tmp_path, homes, monkeypatch):
    """Each test has its own working folder and journal, no proxy, and no earlier test's secrets."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LEVADA_HOME", tempfile.mkdtemp(dir=homes))
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("LEVADA_SPOOL", "LEVADA_DEBUG"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(secrets, "_known", set())


class Finished(subprocess.CompletedProcess):
    @property
    def report(self):
        return json.loads(self.stdout.splitlines()[-1])


@pytest.fixture
def levada():
    """Runs the installed command, and checks its exit code unless `code` is None.

    It is forked with its modules imported, unless the test needs a process that starts anew.
    """

    def run(*arguments, code=0, input=None, env=None, anew=False):
        arguments, environment = [*map(str, arguments)], os.environ | (env or {})
        changed = {name for name, _ in environment.items() ^ AT_START.items()}
        if anew or input or any(map(READ_AT_START.match, changed)):
            done = subprocess.run(
                [LEVADA, *arguments],
                capture_output=True,
                encoding="utf-8",
                input=input or "",
                env=environment,
            )
            done = Finished(arguments, done.returncode, done.stdout, done.stderr)
        else:
            done = Finished(arguments, *forked.command(arguments, environment))
        assert code in (None, done.returncode), done.stderr
        return done

    return run
