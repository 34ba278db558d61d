"""What the installed plugins announce, found without importing them."""

from collections import defaultdict
from typing import Any

from levada.errors import JobError
from levada.hooks import Hooks
from levada.registry import registry

__all__ = ["claims", "component", "kinds"]

_EXTRAS = {"az": "azure", "delta": "delta", "gs": "gcs", "iceberg": "iceberg"}


def component(kind: str, name: str) -> Any:
    """A component's class. Raises JobError, which names the extra that would bring it."""
    if name in _EXTRAS and name not in registry().names(kind):
        raise JobError(f'the {kind} "{name}" is not installed. Install `levada[{_EXTRAS[name]}]`.')
    return registry().load(kind, name)


def kinds() -> list[str]:
    """The kinds of component: the kernel's, and those that plugins add."""
    hooks = (name for name in vars(Hooks) if name.startswith("levada_"))
    return [name.removeprefix("levada_")[:-1] for name in hooks] + registry().names("hooks")


def claims(kind: str, aspect: str) -> dict[str, list[str]]:
    """The names of a kind's components for each `extension` or each `scheme`."""
    found = defaultdict(list)
    for key in sorted(registry().entries):
        if len(key) == 4 and (key[0], key[2]) == (kind, aspect):
            found[key[3]].append(key[1])
    return dict(found)
