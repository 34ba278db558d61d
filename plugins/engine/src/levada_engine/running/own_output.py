"""Stops a job whose folder or glob would hand its earlier output back to it."""

import re
from collections.abc import Mapping, Sequence

from levada.contract import Split
from levada.errors import LevadaError
from levada_engine.jobs.graph import Step, upstream
from levada_toolkit.file_reader import FileReader
from levada_toolkit.text import Text


def refuse_own_output(source: str, splits: Sequence[Split], steps: Mapping[str, Step]) -> None:
    """A job may rewrite all that it reads, or merge new files into its output with `dedupe`."""
    reader = steps[source].component
    if len(splits) < 2 or not isinstance(reader, FileReader) or reader.path_regex:
        return
    from levada_toolkit.file_writer import FileWriter

    for target in (step for step in steps.values() if isinstance(step.component, FileWriter)):
        written = _pattern(target.component.path) + "/.*" * target.component.is_dataset
        own = list(filter(re.compile(written).fullmatch, (split.name for split in splits)))
        way = {step.name: step for step in upstream(target, steps)}
        needs = {step.component.depends_on for step in way.values() if step.kind == "transform"}
        if 0 < len(own) < len(splits) and source in way and needs <= {"row"}:
            raise LevadaError(
                f"{reader.path} also matches {own[0]}, which this job writes, so its records "
                "would come twice. Write to another folder, or choose the files with `path_regex`."
            )


def _pattern(path: Text) -> str:
    """What a writer's path may have been in any run."""
    pattern = re.escape(path.removesuffix("/"))
    for date in (re.escape(value.text) for value in path.values if value.source == "date"):
        pattern = pattern.replace(date, re.sub(r"\d", r"\\d", date))
    for slot, text in {"{part}": r"\d{5,}", "{uuid}": r"\w{36}", "{table}": "[^/]+"}.items():
        pattern = pattern.replace(re.escape(slot), text)
    return pattern
