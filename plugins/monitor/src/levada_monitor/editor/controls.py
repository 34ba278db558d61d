"""Makes form controls of a component's options."""

import re
from collections.abc import Iterator, Mapping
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
from levada_engine import to_yaml
from levada_monitor.editor import logins
from levada_monitor.masking import VARIABLE, masked
from levada_toolkit import installed
from levada_toolkit.options import members, options_of
from levada_toolkit.schema import default_of
from levada_toolkit.values import Pairs, Sql, scheme_of

UNSET: Any = attrs.NOTHING
# Shown at once, in this order; other options wait under "More options" until they are set.
_USUAL = (
    *("path", "base_url", "url", "table", "auth", "records", "paginate", "sheets", "username"),
    *("password", "mode", "overwrite", "partition_by", "config", "streams", "status_path"),
    *("result_url_path", "capture", "endpoints"),
)
_FEW_OPTIONS = 5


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
    reshapes: bool = False  # Whether its value decides which other controls are shown.
    error: str = ""

    @property
    def has_error(self) -> bool:
        return any(control.error for control in flattened([self]))


def flattened(controls: list[Control]) -> Iterator[Control]:
    for control in controls:
        yield control
        yield from flattened(control.children)


def component_control(name: str, key: str, kind: str, selector: str, old: Any) -> Control:
    """A choice among the installed components of a kind, and the options of the chosen one."""
    chosen = str(old.get(selector, "")) if isinstance(old, dict) else ""
    names = [name for name in registry().names(kind) if name != "memory"]
    control = Control(name, key, "component", old, chosen, kind=kind, selector=selector)
    control.choices = list(dict.fromkeys([*names, *filter(None, [chosen])]))
    control.reshapes = True
    try:
        if chosen:
            cls = registry().load(kind, chosen)
            control.summary = (getdoc(cls) or "").partition("\n\n")[0]
            control.children = controls_for(cls, old, name)
            if chosen in installed.claims(kind, "role").get("database", []):
                control.children = list(map(_with_login, control.children))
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
        is_main = not field.inherited and (len(own) <= _FEW_OPTIONS or control.widget == "secret")
        control.usual |= control.required or old is not UNSET or key in _USUAL or is_main
        controls.append(control)
    return _beside_mode(sorted(controls, key=_rank))


def _beside_mode(controls: list[Control]) -> list[Control]:
    """`keys` follows `mode`, and so does each option whose name or help has the chosen mode."""
    if not (mode := next((c for c in controls if c.key == "mode" and c.widget == "choice"), None)):
        return controls
    mode.reshapes, word = True, rf"\b{re.escape(mode.text)}(\b|_)" if mode.text else "(?!)"
    keys = [c for c in controls if c.key == "keys"]
    others = [c for c in controls if c.key != "mode" and re.search(word, f"{c.key} {c.help}")]
    others = [c for c in others if c.key != "keys"]
    for control in keys + others:
        control.usual = True
        controls.remove(control)
    place = controls.index(mode) + 1
    return [*controls[:place], *keys, *others, *controls[place:]]


def _rank(control: Control) -> tuple[int, bool, int]:
    """Single values come before blocks, which take a whole row."""
    size = {"component": 1, "group": 1, "switch": 1, "endpoints": 2}.get(control.widget, 0)
    return size, not control.required, (*_USUAL, control.key).index(control.key)


def text_control(
    name: str, key: str, block: Mapping[str, Any], help: str, secret: bool = False
) -> Control:
    control = _control(name, key, Secret if secret else str, block.get(key, UNSET))
    control.help, control.usual = help, key in block
    return control


def _with_login(url: Control) -> Control:
    """A database's URL, with its user and password in controls of their own."""
    if url.key != "url" or url.widget != "text" or not logins.takes_login(url.text):
        return url
    address, login = logins.split("" if url.old is UNSET else url.old)
    bare = attrs.evolve(url, old=address or UNSET, text=masked(address), reshapes=True)
    user = text_control(f"{url.name}.user", "user", login, "Who logs in to a server.")
    help = "As it is, with any signs. The job gets a variable in its place."
    password = text_control(f"{url.name}.password", "password", login, help, secret=True)
    return attrs.evolve(url, widget="address", children=[bare, user, password])


def _switch(cls: type, name: str, key: str, old: Any) -> Control:
    """An option that is false, true, or on with options of its own."""
    text = "true" if isinstance(old, dict) else "" if old is UNSET else str(old)
    control = Control(name, key, "switch", old, text, reshapes=True)
    control.choices = list(dict.fromkeys(["true", "false", *filter(None, [text])]))
    control.children = controls_for(cls, old, name) if text == "true" else []
    for child in control.children:
        child.required = False  # `true` alone may do.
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
    if kinds == [bool, kind] and attrs.has(kind) and not isinstance(old, list):
        return _switch(kind, name, key, old)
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
