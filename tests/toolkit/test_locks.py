import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from levada_toolkit.locks import Lock

HOLDER = """
from pathlib import Path
from levada_toolkit.locks import Lock
lock = Lock(Path("lock"))
print(lock.acquire(), flush=True)
input()
"""


def test_a_lock_ends_with_its_process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        assert holder.stdout.readline().strip() == b"True"
        lock = Lock(Path("lock"))
        assert lock.is_held() and not lock.acquire(0.01)
        holder.kill()
    assert lock.was_dropped() and lock.acquire()
    lock.remove()
    assert not Path("lock").exists()


def test_threads_take_turns_even_as_each_removes_the_file():
    count = 0

    def add(_):
        nonlocal count
        lock = Lock(Path("lock"))
        assert lock.acquire(30)
        seen = count
        time.sleep(0.001)
        count = seen + 1
        lock.remove()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(40)))
    assert count == 40


def test_one_who_waited_on_a_removed_file_takes_the_new_one(monkeypatch):
    monkeypatch.setattr(Lock, "_file", lambda _: 1)  # As when a new file reuses the inode.
    first, second = Lock(Path("lock")), Lock(Path("lock"))
    assert first.acquire()
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(second.acquire, 30)
        time.sleep(0.1)
        first.remove()
        assert waiting.result()
    assert not first.acquire()
    second.release()


def test_a_file_that_cannot_be_made_is_an_os_error():
    with pytest.raises(OSError, match="missing"):
        Lock(Path("missing/lock")).acquire()
