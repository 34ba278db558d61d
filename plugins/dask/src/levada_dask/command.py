"""`levada worker`."""

from typing import Annotated, Any

from typer import Argument, Option

from levada.hooks import hookimpl
from levada_engine import arguments


def worker(
    scheduler: Annotated[
        str | None, Argument(help="The scheduler to join. Without it, start a scheduler.")
    ] = None,
    host: Annotated[
        str | None, Option(help="Where to listen. Anything but loopback needs TLS.")
    ] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="Unset, 8786 for a scheduler; 0 is any free one.")
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, help="Jobs that a worker runs at once; unset, one a core.")
    ] = None,
    tls_ca_file: Annotated[str | None, Option(help="The authority that signs all members.")] = None,
    tls_cert: Annotated[str | None, Option(help="This member's certificate.")] = None,
    tls_key: Annotated[str | None, Option(help="Its key, unless in the same file.")] = None,
    verbose: arguments.Verbose = 0,
    log_format: arguments.LogFormat = arguments.LogFormats.TEXT,
    env_file: arguments.EnvFile = None,
) -> None:
    """Start a cluster's scheduler, or join one as a worker."""
    from levada_dask.security import security_of
    from levada_dask.serving import serve

    serve(scheduler, host, port, threads, security_of(tls_ca_file, tls_cert, tls_key))


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"worker": worker}
