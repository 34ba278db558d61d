"""`levada monitor`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from levada.errors import JobError, LevadaError
from levada.hooks import hookimpl
from levada_engine import arguments

USUAL_PORT = 8437


def monitor(
    port: Annotated[
        int | None,
        Option(min=0, max=65535, help=f"The port; unset, {USUAL_PORT} or else any free one."),
    ] = None,
    jobs: Annotated[Path, Option(metavar="FOLDER", help="The folder of job files.")] = Path(),
    env_file: arguments.EnvFile = None,
) -> None:
    """See, start and repair runs in a browser."""
    import os
    import secrets
    import socket
    from contextlib import suppress

    import uvicorn

    from levada_monitor.app import make_app

    if not jobs.is_dir():
        raise JobError(f"--jobs names {jobs}, which is not a folder.")
    try:
        listener = socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except OSError as error:
        if port is not None:
            why = os.strerror(error.errno or 0)
            raise LevadaError(f"cannot listen on port {port}: {why}. Choose another.") from None
        listener = socket.create_server(("127.0.0.1", 0))
    # Connections inherit this; without it a small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
    app = make_app(jobs.resolve(), port, token)
    print(f"http://127.0.0.1:{port}/?token={token}", flush=True)
    # An access log would hold the token.
    config = uvicorn.Config(
        app, access_log=False, log_level="warning", ws="none", timeout_graceful_shutdown=2
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"monitor": monitor}
