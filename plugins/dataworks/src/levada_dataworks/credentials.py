"""Takes the credentials out of a mapping that is to be printed."""

import re
from typing import Any

from levada.secrets import MASK, redact
from levada_dataworks.variables import Variables
from levada_toolkit.secrets import is_secret_name

_CREDENTIAL = re.compile(r"(?i)(bearer|basic|token|appcode) +\S+")
_IN_URL = re.compile(r"(?<=://)([^/:@]*:)([^/]+)(?=@)|(?<=[?&])(([^=&]+)=)([^&]+)")


class Environment:
    """Puts `${env:NAME}` in the place of each credential."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._names: dict[tuple[str, str], str] = {}

    @property
    def names(self) -> list[str]:
        return list(self._names.values())

    def without_credentials(self, mapping: dict[str, Any]) -> dict[str, Any]:
        steps = [
            step if "transform" in step else self._cleared(step, "read" in step, "")
            for step in mapping["steps"]
        ]
        return mapping | {"steps": steps}

    def _cleared(self, value: Any, reads: bool, key: str) -> Any:
        if key in ("read", "write", "fields", "columns", "paginate"):
            return value
        if isinstance(value, dict):
            # Basic authentication without a password has the key for its user.
            alone = value.get("type") == "basic" and not value.get("password")
            return {
                name: self._cleared(item, reads, "key" if alone and name == "username" else name)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self._cleared(item, reads, key) for item in value]
        if value is None or isinstance(value, bool):
            return value
        if _is_credential(key, str(value)):
            return self._variable(reads, key, value)
        if not isinstance(value, str) or "://" not in value:
            return value

        def in_url(match: re.Match[str]) -> str:
            if match[2]:
                return match[1] + str(self._variable(reads, "password", match[2]))
            secret = _is_credential(match[4], match[5])
            return match[3] + self._variable(reads, match[4], match[5]) if secret else match[0]

        return _IN_URL.sub(in_url, value)

    def _variable(self, reads: bool, key: str, value: Any) -> Any:
        if value == "" or self._variables.is_placeholder(str(value).rpartition(" ")[2]):
            return value
        wanted = re.sub(r"[^A-Z0-9]", "_", f"{'reader' if reads else 'writer'}_{key}".upper())
        free = f"{wanted}_{len(self.names) + 1}" if wanted in self.names else wanted
        name = self._names.setdefault((wanted, str(value)), free)
        return self._variables.placeholder(f"${{env:{name}}}")


def _is_credential(name: str, value: str) -> bool:
    """By its name, its form, or the name of the variable that gave it."""
    return is_secret_name(name) or bool(_CREDENTIAL.fullmatch(value)) or redact(value) == MASK
