"""A real scheduler and workers, each a process on loopback with a home of its own."""

import os
import re
import subprocess
from contextlib import ExitStack

from tests.conftest import LEVADA


class Cluster(ExitStack):
    def __init__(self, folder, *flags):
        super().__init__()
        self.folder, self._flags, self.workers = folder, flags, {}
        self.scheduler, self.address = self._start("scheduler", ["--port", "0"], {})

    def _start(self, home, arguments, env):
        env = {"LEVADA_HOME": str(self.folder / home), **env}
        process = self.enter_context(
            subprocess.Popen(
                [LEVADA, "worker", *arguments, *self._flags],
                stdout=subprocess.PIPE,
                stderr=self.enter_context((self.folder / f"{home}.log").open("a")),
                text=True,
                cwd=self.folder,
                env={k: v for k, v in os.environ.items() if not k.startswith("LEVADA_")} | env,
            )
        )
        self.callback(process.kill)
        return process, re.search(r"\w+://\S+", process.stdout.readline())[0]

    def join(self, home, threads=1, flags=(), **env):
        arguments = [self.address, "--threads", str(threads), *flags]
        process, address = self._start(home, arguments, env)
        self.workers[address] = process
        return address

    def kill(self, address):
        process = self.workers.pop(address)
        process.kill()
        process.wait()
