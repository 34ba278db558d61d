"""Registers the executor. Dask is imported only when a job is sent."""

from collections.abc import Callable

from attrs import frozen

from levada.contract import Json
from levada.hooks import hookimpl
from levada_engine import Executor


@frozen
class DaskExecutor(Executor):
    """Runs mappings on a Dask cluster, at tcp:// or tls://."""

    def run(self, request: Json, watch: Callable[[Json], None]) -> Json:
        from levada_dask.dispatch import run_on_cluster
        from levada_engine import Request

        return run_on_cluster(Request(**request), watch).to_dict()


@hookimpl
def levada_executors() -> dict[str, type[Executor]]:
    return {"dask": DaskExecutor}
