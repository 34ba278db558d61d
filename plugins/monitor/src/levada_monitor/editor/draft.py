"""A job that is being edited. It lives in its page, sealed, so the monitor keeps none of it."""

import hashlib
import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from attrs import Factory, define

from levada.errors import JobError
from levada.registry import registry
from levada_engine import Request, parse, read_document, to_yaml
from levada_monitor import launching
from levada_monitor.editor import files, messages
from levada_monitor.editor.controls import (
    UNSET,
    Control,
    component_control,
    controls_for,
    text_control,
)
from levada_monitor.editor.reading import FormReader, Shelves
from levada_monitor.editor.rewriting import rewritten
from levada_monitor.jobs.folder import MAX_DEPTH, VERBS, Folder, check, verb_of
from levada_monitor.jobs.prompts import variables_in
from levada_monitor.masking import VARIABLE, moved_out, with_texts
from levada_toolkit.options import build
from levada_toolkit.text import Text
from levada_toolkit.values import scheme_of

_SETTINGS = ("name", "errors", "expect", "speed", "timezone")
_FILE_NAME = re.compile(rf"(\w[\w .+-]{{0,99}}/){{0,{MAX_DEPTH}}}\w[\w .+-]{{0,99}}")


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@define
class Draft:
    data: dict[str, Any] = Factory(lambda: {"steps": [{"read": ""}, {"write": ""}]})
    file: str = ""  # From the jobs' folder.
    opened: tuple[Path, str] | None = None  # The file that it came from, and its digest then.
    secrets: dict[str, str] = Factory(dict)  # By variable.
    invented: set[str] = Factory(set)  # Variables that get the job's name when it is saved.
    asked: list[str] = Factory(list)  # Variables that have an input of their own.
    parameters: dict[str, bool] = Factory(dict)  # Those with a control: whether each is secret.
    added: list[str] = Factory(list)  # Parameters that have a control before they are used.
    shelves: Shelves = Factory(dict)
    preview: dict[str, Any] | None = None

    @classmethod
    def of(cls, path: Path, folder: Folder) -> "Draft":
        data = read_document(path)
        steps = data.get("steps")
        if not (isinstance(steps, list) and steps and all(map(verb_of, steps))):
            raise JobError(
                "the form opens only a mapping whose steps each read, transform or write."
            )
        file = path.relative_to(folder.path)
        file = file if file.suffix in (".yaml", ".yml") else file.with_suffix(".yaml")
        return cls(
            data, file.as_posix(), (path, _digest(path)), dict(folder.passwords.get(path, {}))
        )

    def step_controls(self) -> list[Control]:
        controls = []
        for index, step in enumerate(self.data["steps"]):
            verb, name = verb_of(step) or "", f"steps.{index}"
            control = component_control(name, verb, VERBS[verb], verb, step)
            common = {"name": "Names the step, and its table if it has no other name."}
            if verb != "transform":
                common["connection"] = "A named set of options that lies under these."
            for key, help in common.items() if control.text else ():
                control.children.append(text_control(f"{name}.{key}", key, step, help))
            controls.append(control)
        return controls

    def setting_controls(self) -> list[Control]:
        controls = controls_for(registry().load("format", "steps"), self.data, "job")
        for control in controls:
            control.usual = control.key in self.data
        return [control for control in controls if control.key in _SETTINGS]

    def parameter_control(self) -> Control:
        old = self.data.get("params", UNSET)
        block = old if isinstance(old, dict) else {}
        control = Control("job.params", "params", "group", old)
        for name, secret in self.parameters.items():
            help = f"The default of `${{{name}}}`. Without one, Run asks for a value."
            control.children.append(text_control(f"job.params.{name}", name, block, help, secret))
        return control

    def controls(self) -> list[Control]:
        return [*self.step_controls(), self.parameter_control(), *self.setting_controls()]

    def take(self, form: Mapping[str, str]) -> dict[str, str]:
        """Takes over what was typed, and returns the errors by control."""
        reading = FormReader(form, self._keep, self.secrets.__setitem__, self.shelves)
        self.secrets |= {n: form[f"env.{n}"] for n in self.asked if form.get(f"env.{n}")}
        steps = [reading.value(control) for control in self.step_controls()]
        settings = [self.parameter_control()] * bool(self.parameters) + self.setting_controls()
        self.data = reading.block(settings, self.data) | {"steps": steps}
        return reading.errors

    def rename(self, file: str, folder: Path) -> None:
        """A source goes on reading the same file when the job moves to another folder."""
        before, self.file = self.home(folder), file.strip()
        for step in self.data["steps"] if before != self.home(folder) else ():
            path = step.get("path") if "read" in step else None
            if not isinstance(path, str) or scheme_of(path) or os.path.isabs(path):
                continue
            old = os.path.normpath(before / path)
            if os.path.exists(old) and not os.path.exists(self.home(folder) / path):
                step["path"] = Text.of(os.path.relpath(old, self.home(folder)))

    def use_file(self, index: int, file: str, folder: Path) -> None:
        """`file` is from the jobs' folder. Its extension chooses the reader."""
        step, name = self.data["steps"][index], f"steps.{index}"
        if (readers := files.readers_of(file)) and step["read"] not in readers:
            self.take({name: readers[0]})
        step = self.data["steps"][index]
        if not step["read"]:
            raise JobError(f"choose a source for {file} first: its name does not tell which.")
        if not self.opened and step.get("name") in (None, _stem(step.get("path", ""))):
            step["name"] = _stem(file)  # Or its table would be named after the reader.
        step["path"] = Text.of(os.path.relpath(folder / file, self.home(folder)))
        self.preview = None

    def hide(self, value: str) -> None:
        """Makes a variable of a value that no name gives away as a secret."""
        number = 1 + sum(name.endswith("SECRET") for name in {*self.variables(), *self.invented})
        # The engine keeps a variable out of all output if its name ends so.
        label = "secret" if number == 1 else f"value {number} secret"
        keep = cache(lambda secret: self._keep(label, secret))
        steps = [
            {k: v if k in VERBS else moved_out(v, value, keep) for k, v in step.items()}
            for step in self.data["steps"]
        ]
        hidden = self.data | {"steps": steps}
        hidden |= {"params": moved_out(hidden["params"], value, keep)} if "params" in hidden else {}
        if hidden == self.data and value not in self.secrets.values():
            raise JobError("no option above holds this value. Type it there first.")
        self.data = hidden

    def _keep(self, label: str, secret: str) -> str:
        stem = re.sub(r"[^A-Z0-9]+", "_", label.upper())
        taken = {*self.variables(), *self.invented}
        name = next(n for i in range(1, len(taken) + 2) if (n := _numbered(stem, i)) not in taken)
        self.invented.add(name)
        self.secrets |= {name: secret} if secret else {}
        return f"${{env:{name}}}"

    def variables(self) -> list[str]:
        return variables_in(self.data)

    def has_value(self, variable: str) -> bool:
        """A variable of the monitor's that happens to have an invented name is not this job's."""
        return variable in self.secrets or (
            variable in os.environ and variable not in self.invented
        )

    def import_curl(self, command: str) -> None:
        importer = build(registry().load("importer", "curl"), {})
        self.data["steps"][0] = parse(to_yaml(importer.convert(command)["steps"][0]))
        secrets = importer.secrets(command)
        self.secrets, self.preview = self.secrets | dict(secrets), None
        self.invented |= secrets.keys()

    def home(self, folder: Path) -> Path:
        """Where its relative paths start."""
        return (folder / self.file).parent if _FILE_NAME.fullmatch(self.file) else folder

    def placed(self, folder: Path) -> dict[str, Any]:
        """The job as the engine would read it from its file."""

        def place(data: Any) -> Any:
            if isinstance(data, dict):
                return {str(key): place(value) for key, value in data.items()}
            if isinstance(data, list):
                return list(map(place, data))
            return Text.of(data, data, folder=self.home(folder), place="")

        return dict(place(self.data))

    def request(self, folder: Path) -> Request:
        file = str(self.home(folder) / "draft.yaml")
        return Request(job=self.placed(folder), file=file, action="check")

    def mistakes(self, folder: Path) -> dict[str, str]:
        """By control: what keeps the job from being saved."""
        found = {
            f"steps.{number}": f"Choose a {'source' if 'read' in step else 'target'}."
            for number, step in enumerate(self.data["steps"])
            if not step[verb_of(step)]
        }
        if not found:
            checked = check(request := self.request(folder))
            problems = checked.problems
            # A step is only checked in full where its variables are set.
            if not problems and self.secrets.keys() & checked.variables:
                problems = launching.problems(request, folder, self.secrets)
            found = messages.placed("\n".join(problems), self.data, self.controls(), "save")
        try:
            self._destination(folder)
        except JobError as error:
            found["file"] = messages.reworded(str(error))
        return found

    def save(self, folder: Path) -> Path:
        path = self._destination(folder)
        self._name_variables(re.sub(r"[^A-Z0-9]+", "_", path.stem.upper()).strip("_"))
        text = to_yaml(self.data, blocks=True)
        try:
            if self.opened and self.opened[0].is_file() and self.opened[0].suffix != ".json":
                text = rewritten(self.opened[0].read_text("utf-8-sig"), self.data)
            _replace(path.resolve(), text)
            self.opened = (path, _digest(path))
        except OSError as error:
            raise JobError(f"cannot write {self.file}: {error.strerror}.") from None
        self.file = path.relative_to(folder).as_posix()
        return path

    def _destination(self, folder: Path) -> Path:
        if not _FILE_NAME.fullmatch(self.file):
            raise JobError(
                "give the file a name of letters, digits and dashes, such as orders.yaml."
            )
        path = folder / (
            self.file if self.file.endswith((".yaml", ".yml")) else f"{self.file}.yaml"
        )
        if path.name == "connections.yaml":
            raise JobError("connections.yaml is the name of the file of connections.")
        if not os.path.lexists(path):
            return path
        if not self.opened or self.opened[0] != path:
            raise JobError(f"{path.name} exists already. Choose another name.")
        if self.opened[1] != _digest(path):
            raise JobError(f"{path.name} has changed since it was opened. Choose another name.")
        return path

    def _name_variables(self, job: str) -> None:
        """So that no two jobs share a variable, and with it a credential, by chance."""
        taken = {*self.variables(), *os.environ}
        stem = job if job[:1].isalpha() else f"JOB_{job}"
        names = {}
        for old in sorted(self.invented & set(self.variables())):
            free = (_numbered(f"{stem}_{old}", number) for number in range(1, len(taken) + 2))
            names[old] = next(name for name in free if name not in taken)
            taken.add(names[old])

        def renamed(_: str, text: str) -> str:
            return VARIABLE.sub(
                lambda m: f"${{env:{names[m[1]]}}}" if m[1] in names else m[0], text
            )

        self.data, self.invented = with_texts(self.data, renamed), set()
        self.secrets = {names.get(name, name): value for name, value in self.secrets.items()}


def _stem(path: object) -> str:
    return re.sub(r"\W+", "_", Path(str(path)).name.partition(".")[0])


def _numbered(stem: str, number: int) -> str:
    return stem if number == 1 else f"{stem}_{number}"


def _replace(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        temporary.touch(path.stat().st_mode & 0o777 if path.exists() else 0o666)
        temporary.write_text(text, "utf-8")
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
