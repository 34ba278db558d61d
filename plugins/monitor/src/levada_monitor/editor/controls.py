"""Makes form controls of a component's options, and job data of what was typed in them.

A control that comes back as it was shown leaves its value alone, whatever that is.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from inspect import getdoc
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import attrs
from attrs import Factory, define

from levada.contract import Transform
from levada.errors import JobError
from levada.registry import registry
from levada.secrets import Secret
from levada_engine import parse, to_yaml
from levada_monitor.jobs.folder import options_for
from levada_monitor.masking import VARIABLE, Keep, accepted, masked, with_texts
from levada_toolkit.options import members, options_of
from levada_toolkit.schema import default_of
from levada_toolkit.text import Text
from levada_toolkit.values import Pairs, Sql, scheme_of

UNSET: Any = attrs.NOTHING
# Shown at once, in this order; other options wait under "More options" until they are set.
_USUAL = (
    *("path", "base_url", "url", "table", "auth", "records", "paginate", "sheets", "password"),
    *("mode", "overwrite", "endpoints"),
)
_FEW_OPTIONS = 5
_TYPED_IN_YAML = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?")
# In a box these begin a password, not a tag, an anchor or a comment. The parser gets stand-ins.
_SIGNS, _STAND_INS = "!&*@%`#", "".join(map(chr, range(0x10FFF0, 0x10FFF7)))
_SIGN = re.compile(r"[!&*@%`]|(?<=: )#(?=\S)")
_DISGUISE, _REVEAL = str.maketrans(_SIGNS, _STAND_INS), str.maketrans(_STAND_INS, _SIGNS)


@define
class Control:
    name: str  # In the form.
    key: str  # In the job.
    widget: str
    old: Any = UNSET
    text: str = ""
    help: str = ""
    default: str = ""
    required: bool = False
    usual: bool = False
    guarded: bool = False  # Whether secrets in its text are masked.
    choices: list[str] = Factory(list)
    children: list["Control"] = Factory(list)
    kind: str = ""  # Of the components that `choices` names.
    selector: str = ""  # The key that holds the choice.
    summary: str = ""
    variable: str = ""  # Of a secret that is taken from the environment.


def component_control(name: str, key: str, kind: str, selector: str, old: Any) -> Control:
    """A choice among the installed components of a kind, and the options of the chosen one."""
    chosen = str(old.get(selector, "")) if isinstance(old, dict) else ""
    names = [name for name in registry().names(kind) if name != "memory"]
    control = Control(name, key, "component", old, chosen, kind=kind, selector=selector)
    control.choices = list(dict.fromkeys([*names, *filter(None, [chosen])]))
    try:
        if chosen:
            cls = registry().load(kind, chosen)
            control.summary = (getdoc(cls) or "").partition("\n\n")[0]
            control.children = controls_for(cls, old, name)
    except JobError as error:
        control.summary = str(error)
    return control


def controls_for(cls: type, block: Any, prefix: str) -> list[Control]:
    options: Mapping[str, Any] = options_of(cls)
    block, controls = block if isinstance(block, dict) else {}, []
    own = [field for field in options.values() if not field.inherited]
    for key, field in options.items():
        old, name = block.get(key, UNSET), f"{prefix}.{key}"
        if key == "endpoints" and _is_list_of(dict, [] if old is UNSET else old):
            control = _endpoints(cls, name, old)
        elif key == "storage" and (storage := _storage_of(block)) and _is_block(old):
            control = _group(storage, name, key, old)
            control.usual = True
        else:
            # Here a name such as `token` or `key` is a column's, and its value is no secret.
            of_columns = issubclass(cls, Transform) or key in ("types", "fields", "key", "where")
            control = _control(name, key, field.type, old, guarded=not of_columns)
        default = default_of(field)
        control.help = field.metadata.get("help", "")
        control.default = str(default).lower() if isinstance(default, bool) else str(default or "")
        control.required = field.default is attrs.NOTHING
        is_few = len(own) <= _FEW_OPTIONS and not field.inherited
        control.usual |= control.required or old is not UNSET or key in _USUAL or is_few
        controls.append(control)
    return sorted(controls, key=_rank)


def _rank(control: Control) -> tuple[int, bool, int]:
    """Single values come before blocks, which take a whole row."""
    size = {"component": 1, "group": 1, "endpoints": 2}.get(control.widget, 0)
    return size, not control.required, (*_USUAL, control.key).index(control.key)


def text_control(name: str, key: str, block: Mapping[str, Any], help: str) -> Control:
    control = _control(name, key, str, block.get(key, UNSET))
    control.help, control.usual = help, key in block
    return control


def _storage_of(block: Mapping[str, Any]) -> Any:
    with suppress(JobError):
        return registry().load("storage", scheme_of(str(block.get("path", ""))))


def _group(cls: type, name: str, key: str, old: Any) -> Control:
    return Control(name, key, "group", old, children=controls_for(cls, old, name))


def _endpoints(cls: type, name: str, old: Any) -> Control:
    control = Control(name, "endpoints", "endpoints", old)
    for index, entry in enumerate([] if old is UNSET else old):
        prefix = f"{name}.{index}"
        table = text_control(f"{prefix}.table", "table", entry, "The name of its table.")
        table.required = table.usual = True
        options = [c for c in controls_for(cls, entry, prefix) if c.key != "endpoints"]
        for option in options:
            option.usual = option.key in (*entry, "url", "records")
        control.children.append(Control(prefix, "", "group", entry, children=[table, *options]))
    return control


def _is_block(value: Any) -> bool:
    return value is UNSET or isinstance(value, dict)


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _is_line(value: Any) -> bool:
    return isinstance(value, str) and value.splitlines() == [value] and value == value.strip()


def _is_scalar(kind: Any) -> bool:
    return kind in (int, float) or (isinstance(kind, type) and issubclass(kind, str))


def _control(name: str, key: str, declared: Any, old: Any, guarded: bool = True) -> Control:
    """The plainest control that can hold `old`; YAML holds anything."""
    kinds = [kind for kind in members(declared) or [declared] if kind is not NoneType]
    if Secret in kinds and not isinstance(old, dict | list):
        variable = VARIABLE.fullmatch(str(old))
        return Control(name, key, "secret", old, variable=variable[1] if variable else "")
    kind = kinds[-1]
    if attrs.has(kind) and _is_block(old) and not hasattr(kind, "from_option"):
        if "kind" in vars(kind):
            return component_control(name, key, vars(kind)["kind"], "type", old)
        if len(kinds) == 1 or old is not UNSET:
            return _group(kind, name, key, old)
    guarded = guarded and kind not in (Sql, bool, int, float)
    shown = masked(old, key) if guarded else old
    widget, text = _widget(kinds, "" if old is UNSET else shown, old is UNSET)
    control = Control(name, key, widget, old, text, guarded=guarded)
    if widget == "choice":
        offered = ("true", "false") if kind is bool else map(str, get_args(kind))
        control.choices = list(dict.fromkeys([*offered, *filter(None, [text])]))
    return control


def _widget(kinds: list[Any], value: Any, unset: bool) -> tuple[str, str]:
    kind, items = kinds[-1], value if isinstance(value, list) else [value]
    if len(kinds) == 1 and (kind is bool or get_origin(kind) is Literal):
        if unset or _is_line(value):
            return "choice", value
    elif all(each is bool or _is_scalar(each) for each in kinds) and isinstance(value, str):
        long = kind is Sql or kind.__name__.endswith("Body") or re.search("[\r\n]", value)
        return "long" if long else "text", value
    elif kind is Pairs and (unset or isinstance(value, dict)):
        pairs = list(_pairs(value or {}))
        if all(_is_line(key) and ": " not in key and _is_line(item) for key, item in pairs):
            return "pairs", "\n".join(f"{key}: {item}" for key, item in pairs)
    elif len(kinds) == 1 and get_origin(kind) is list and (unset or all(map(_is_line, items))):
        item = get_args(kind)[0]
        if (_is_scalar(item) and item is not Sql) or hasattr(item, "shorthand"):
            return "lines", "\n".join(items)
    return "yaml", "" if unset else to_yaml(value).removesuffix("...\n").rstrip("\n")


def _pairs(block: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in block.items():
        yield from (
            (key, item) for item in (value if isinstance(value, list) and value else [value])
        )


def _scalar(text: str) -> Any:
    return Text.of(text, plain=bool(_TYPED_IN_YAML.fullmatch(text)))


def _as_typed(data: Any) -> Any:
    if isinstance(data, dict):
        return {_as_typed(key): _as_typed(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_as_typed, data))
    return with_texts(data, lambda _, text: text.translate(_REVEAL))


def _parsed(control: Control, text: str) -> Any:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if control.widget == "yaml":
        return _as_typed(parse(_SIGN.sub(lambda sign: sign[0].translate(_DISGUISE), text)))
    if control.widget == "lines":
        return list(map(_scalar, lines))
    if control.widget != "pairs":
        return _scalar(text)
    pairs: dict[str, list[Any]] = {}
    for number, line in enumerate(lines, 1):
        key, colon, value = line.partition(": " if ": " in line else ":")
        if not (colon and key):
            raise JobError(f"line {number} is not of the form `name: value`.")
        pairs.setdefault(key.strip(), []).append(_scalar(value.strip()))
    return {key: values if values[1:] else values[0] for key, values in pairs.items()}


@define
class FormReader:
    """Reads a submitted form. A control that cannot be read keeps its value and has an error."""

    form: Mapping[str, str]
    keep: Keep
    keep_as: Callable[[str, str], None]  # Takes a variable's name and its value.
    errors: dict[str, str] = Factory(dict)

    def block(self, controls: list[Control], old: Any) -> dict[str, Any]:
        block = dict(old) if isinstance(old, dict) else {}
        for control in controls:
            if (value := self.value(control)) is UNSET:
                block.pop(control.key, None)
            else:
                block[control.key] = value
        return block

    def value(self, control: Control) -> Any:
        text, old = self.form.get(control.name, control.text), control.old
        if control.widget == "group":
            block = self.block(control.children, old)
            return block if block or old == {} else UNSET
        if control.widget == "component":
            return self._component(control, text)
        if control.widget == "endpoints":
            return self._endpoints(control)
        if control.widget == "secret":
            return self._secret(control, text)
        if text == re.sub("\r\n?", "\n", control.text).replace("\0", "\ufffd"):  # As browsers do.
            return old
        if not (text if control.widget == "text" else text.strip()):
            return UNSET
        try:
            typed = _parsed(control, text)
            return accepted(typed, old, control.key, self.keep) if control.guarded else typed
        except JobError as error:
            self.errors[control.name] = str(error).removeprefix("the value, ")
            return old

    def _secret(self, control: Control, text: str) -> Any:
        if self.form.get("action") == f"remove {control.name}":
            return UNSET
        if re.fullmatch(r"\$\{[^}]+\}", text):
            return text
        if text and control.variable:
            self.keep_as(control.variable, text)
        return self.keep(control.key, text) if text and not control.variable else control.old

    def _component(self, control: Control, chosen: str) -> Any:
        block = self.block(control.children, control.old)
        if chosen == control.text:
            return block or control.old
        if not chosen and control.selector == "type":
            return UNSET
        known = {*options_for(control.kind, chosen), "name", "from", "connection"}
        return {control.selector: chosen} | {k: v for k, v in block.items() if k in known}

    def _endpoints(self, control: Control) -> Any:
        action = self.form.get("action")
        kept = [entry for entry in control.children if action != f"remove {entry.name}"]
        entries = [self.block(entry.children, entry.old) for entry in kept]
        entries += [{}] * (action == f"add {control.name}")
        return entries if entries or control.old == [] else UNSET
