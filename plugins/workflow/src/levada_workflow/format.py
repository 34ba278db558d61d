"""The job format `workflow`."""

from collections.abc import Callable

from attrs import frozen

from levada.contract import Json
from levada.hooks import hookimpl
from levada_engine import JobFormat
from levada_workflow.options import Workflow


@frozen
class WorkflowFormat(Workflow):
    """A workflow: jobs that run in order, in parallel, or on a condition."""

    def run(self, request: Json, watch: Callable[[Json], None]) -> Json:
        from levada_engine import Request
        from levada_workflow.runner import run_workflow

        return run_workflow(self, Request(**request), watch).to_dict()


@hookimpl
def levada_formats() -> dict[str, type[JobFormat]]:
    return {"workflow": WorkflowFormat}
