"""Shows a database's URL as an address, a user and a password, and joins them again."""

import re
from typing import Any
from urllib.parse import quote, unquote

from levada.errors import JobError
from levada.registry import registry
from levada_monitor.masking import has_placeholder
from levada_toolkit.text import Text
from levada_toolkit.values import scheme_of

# Until there is a scheme, a login waits behind a bare //.
_LOGIN = re.compile(r"([\w+.-]+:|)//((?:\$\{[^}]*\}|[^/:])*)(?::([^/]*))?@(.*)", re.DOTALL)


def takes_login(address: str) -> bool:
    """A file has none, and what a variable holds is not known."""
    try:
        return not registry().load("database", scheme_of(address).partition("+")[0]).is_file
    except JobError:
        return not address.startswith("${")


def split(url: str) -> tuple[str, dict[str, Any]]:
    if not (found := _LOGIN.fullmatch(url)):
        return url, {}
    scheme, user, password, rest = found.groups()
    login = {"user": user if has_placeholder(user) else unquote(user), "password": password}
    return f"{scheme}//{rest}" if scheme else rest, {k: v for k, v in login.items() if v}


def joined(address: str, login: dict[str, Any]) -> Any:
    """A password is a placeholder, or is still as the file spelt it. A pasted login counts."""
    address, pasted = split(address)
    user, password = ((login | pasted).get(part, "") for part in ("user", "password"))
    if not ((user or password) and takes_login(address)):
        return Text.of(address)
    user = user if has_placeholder(user) else quote(user, safe="")
    scheme, _, rest = address.partition("//") if scheme_of(address) else ("", "", address)
    return Text.of(f"{scheme}//{user}{':' * bool(password)}{password}@{rest}")
