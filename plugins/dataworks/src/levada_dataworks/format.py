"""The job format and the importer. Every .json job passes through here, so it imports little."""

import re
import sys
from pathlib import Path

from attrs import frozen

from levada.contract import Json
from levada.errors import JobError
from levada.hooks import hookimpl
from levada.options import option
from levada_engine import Importer, JobFormat

_SIGN = re.compile(r'"stepType"\s*:|"reader"\s*:\s*\{|"type"\s*:\s*"job"|"job"\s*:\s*\{')


@frozen
class ScriptFormat(JobFormat):
    """A DataWorks sync script or a DataX job, run as it is."""

    @classmethod
    def translate(cls, text: str, request: Json) -> dict[str, Json] | None:
        if not _SIGN.search(text):
            return None
        from levada_dataworks.translation import translate
        from levada_dataworks.variables import Variables

        variables = Variables(request["params"], request["inherited"])
        mapping = translate(text, Path(request["file"]), variables, request["profile"])
        return mapping and variables.as_job_data(mapping)


@frozen
class ScriptImporter(Importer):
    """The mapping that a DataWorks sync script or a DataX job stands for."""

    params: dict[str, str] = option({}, help="The values of the script's variables.")
    profile: str | None = option(None, help="The profile of its data sources' connections.")

    def convert(self, source: str) -> Json:
        from levada_dataworks.credentials import Environment
        from levada_dataworks.translation import translate
        from levada_dataworks.variables import Variables
        from levada_engine import read_text

        piped = not source or "\n" in source or '"' in source  # Else it is a file's name.
        path = Path("standard input" if piped else source)
        variables = Variables(self.params, {})
        mapping = translate(source if piped else read_text(path), path, variables, self.profile)
        if mapping is None:
            raise JobError(f"{path} is neither a DataWorks sync script nor a DataX job.")
        environment = Environment(variables)
        mapping = environment.without_credentials(mapping)
        if names := ", ".join(environment.names):
            print(f"Set in the environment before running: {names}.", file=sys.stderr)
        return variables.as_job_data(mapping)


@hookimpl
def levada_formats() -> dict[str, type[JobFormat]]:
    return {"dataworks": ScriptFormat}


@hookimpl
def levada_importers() -> dict[str, type[Importer]]:
    return {"dataworks": ScriptImporter}
