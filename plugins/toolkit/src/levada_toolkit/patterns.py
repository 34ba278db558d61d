"""Regular expressions that cost nothing until they are used, as most are not in a given run."""

import re
from typing import Any, AnyStr, cast

__all__ = ["lazy"]


class _Lazy:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(re.compile(self.pattern, self._flags), name))


def lazy(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`. Call its own methods: the functions of `re` do not take it."""
    return cast(re.Pattern[AnyStr], _Lazy(pattern, flags))
