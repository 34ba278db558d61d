"""One call of a tap: its private files, its output in whole lines, and the end of its log."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from json import dumps
from pathlib import Path
from typing import IO, NamedTuple

from levada.contract import Context
from levada.errors import LevadaError
from levada_singer.config import Config, Rewrites
from levada_toolkit.file_reader import MAX_RECORD_BYTES
from levada_toolkit.json import encode
from levada_toolkit.threads import ahead, in_background

_BLOCK_BYTES = 1 << 20
_BLOCK_SECONDS = 0.25
_LOG_LINES, _LOG_WIDTH = 20, 500


class Tap(NamedTuple):
    command: Sequence[str]
    folder: Path | None
    config: Config
    timeout_seconds: float


class TapFailed(LevadaError):
    pass


class Call:
    def __init__(
        self, context: Context, tap: Tap, config: Config, process: "subprocess.Popen[bytes]"
    ) -> None:
        assert process.stderr
        self._context, self._tap, self._config, self._process = context, tap, config, process
        self._log = deque[bytes](maxlen=_LOG_LINES)
        self._logging = in_background(lambda: self._keep_log(process.stderr))  # type: ignore[arg-type]

    def _keep_log(self, pipe: IO[bytes]) -> None:
        with pipe:
            self._log.extend(filter(bytes.strip, iter(lambda: pipe.readline(_BLOCK_BYTES), b"")))

    def failure(self, what: str) -> TapFailed:
        with suppress(TimeoutError):
            self._logging.result(_BLOCK_SECONDS)
        log = self.shown(b"".join(self._log.copy()))
        ending = f"Its log ends:\n{log}" if log else "Its log is empty."
        return TapFailed(f"the tap {Path(self._tap.command[0]).name} {what}. {ending}")

    def shown(self, output: bytes) -> str:
        """Masked first, as a secret that is cut would no longer be known."""
        text = self._config.masked(output.decode(errors="replace"))
        return "\n".join(f"  {line[:_LOG_WIDTH]}" for line in text.splitlines())

    def blocks(self) -> Iterator[bytes]:
        """Whole lines. A last one without its line break comes alone, if the tap has succeeded."""
        assert self._process.stdout
        held, since = bytearray(), time.monotonic()
        with closing(ahead(_chunks(self._process.stdout), 8, _BLOCK_SECONDS)) as chunks:
            heard = since
            for chunk in chunks:
                self._context.sleep(0)
                held += chunk or b""
                if not chunk:
                    self._check(heard)
                if len(held) >= _BLOCK_BYTES or time.monotonic() - since >= _BLOCK_SECONDS:
                    if end := held.rfind(b"\n") + 1:
                        yield bytes(memoryview(held)[:end])
                        del held[:end]
                    elif len(held) > MAX_RECORD_BYTES:
                        raise self.failure(f"printed a line of over {MAX_RECORD_BYTES:,} bytes")
                    since = time.monotonic()
                heard = time.monotonic() if chunk else heard
        while self._check(heard) is None:
            self._context.sleep(0.005)
        end = held.rfind(b"\n") + 1
        yield from filter(None, map(bytes, (held[:end], held[end:])))

    def _check(self, heard: float) -> int | None:
        if code := self._process.poll():
            raise self.failure(f"exited with {code}" if code > 0 else f"got the signal {-code}")
        is_done = code == 0 and self._process.stdout and self._process.stdout.closed
        if not is_done and time.monotonic() - heard > (limit := self._tap.timeout_seconds):
            raise self.failure(f"has stalled: it printed nothing for {limit:g} s (timeout_seconds)")
        return code


def _chunks(pipe: IO[bytes]) -> Iterator[bytes]:
    with pipe:
        while chunk := os.read(pipe.fileno(), _BLOCK_BYTES):
            yield chunk
            if len(chunk) < 4096:  # Most taps flush each line, and a read for each costs more.
                time.sleep(0.001)


@contextmanager
def calling(context: Context, tap: Tap, files: Mapping[str, str], *flags: str) -> Iterator[Call]:
    """Each of `files`, and the config, is given as `--NAME PATH`."""
    rewrites = Rewrites(context, tap.command[0], tap.config)
    config = rewrites.config
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="levada-tap-"))
        janitor = subprocess.Popen(
            [sys.executable, "-IS", Path(__file__).with_name("janitor.py"), folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        stack.enter_context(janitor)
        assert janitor.stdin
        arguments = list(tap.command)
        for name, text in {"config": encode(config.value), **files}.items():
            (path := folder / f"{name}.json").touch(0o600)
            path.write_bytes(_ascii(text))
            arguments += [f"--{name}", str(path)]
        process = _started([*arguments, *flags], tap.folder)
        janitor.stdin.write(b"%d" % process.pid)
        stack.callback(process.wait)
        stack.callback(janitor.stdin.close)
        stack.callback(rewrites.keep, folder / "config.json")
        yield Call(context, tap, config, process)


def _ascii(json: str) -> bytes:
    """A tap reads its files in the encoding of its locale."""
    return re.sub(r"[^\0-\x7f]+", lambda found: dumps(found[0])[1:-1], json).encode()


def _started(arguments: list[str], folder: Path | None) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            arguments,
            cwd=folder,
            env={"PYTHONIOENCODING": "utf-8", **os.environ},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise LevadaError(f"cannot start the tap {arguments[0]}: {error.strerror}.") from None
