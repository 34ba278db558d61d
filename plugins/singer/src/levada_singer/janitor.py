"""Ends a tap and removes its files once Levada lets go of them, or has been killed.

Runs as a script of its own: its argument is the folder, and its input the tap's process id.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress

_GRACE_SECONDS = 0.5


def end(process: int) -> None:
    if sys.platform == "win32":
        os.kill(process, signal.SIGTERM)
        return
    os.killpg(process, signal.SIGTERM)  # Its own children too.
    deadline = time.monotonic() + _GRACE_SECONDS
    while time.monotonic() < deadline:
        os.killpg(process, 0)  # Raises once none is left.
        time.sleep(0.01)
    os.killpg(process, signal.SIGKILL)


if __name__ == "__main__":
    with suppress(OSError, ValueError):
        end(int(sys.stdin.read()))
    shutil.rmtree(sys.argv[1], ignore_errors=True)
