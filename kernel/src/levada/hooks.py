"""The hooks. Each only registers things by name; no record passes through one."""

from typing import Any

import pluggy

CONTRACT_VERSION = 1
hookspec = pluggy.HookspecMarker("levada")
hookimpl = pluggy.HookimplMarker("levada")


class Hooks:
    @hookspec
    def levada_readers(self) -> Any:
        """Reader classes, by the name that follows `read:`."""

    @hookspec
    def levada_writers(self) -> Any:
        """Writer classes, by the name that follows `write:`."""

    @hookspec
    def levada_auths(self) -> Any:
        """Auth classes, by `auth.type`."""

    @hookspec
    def levada_paginators(self) -> Any:
        """Paginator classes, by `paginate.type`."""

    @hookspec
    def levada_storages(self) -> Any:
        """Storage classes, by URL scheme."""

    @hookspec
    def levada_transforms(self) -> Any:
        """Transform classes, by the name that follows `transform:`."""

    @hookspec
    def levada_commands(self) -> Any:
        """Typer functions or apps, by command name. `--help` imports these, so keep them light."""
