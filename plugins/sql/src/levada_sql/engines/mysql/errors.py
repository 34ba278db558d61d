"""What the errors of MySQL and MariaDB mean for a run."""

import re
from typing import Any

from levada.errors import LevadaError
from levada_sql.database import Address, DatabaseError, Refused

DENIED = 1044
LOAD_FORBIDDEN = {1148, 3948, 4166}
NEEDS_KEY = {1173, 3750}  # Under `innodb_force_primary_key` or `sql_require_primary_key`.
ONLY_ABOUT_THE_LOG = 1592
REPEATED_NAME = 1060
TOO_WIDE = 1118
# Errors about a row whose SQLSTATE does not say so: cut or missing data, a trigger, a check.
_ABOUT_A_ROW = {1265, 1364, 1366, 1644, 3819}
_CONNECTION_LOST = {1053, 1927, 4031, *range(2000, 3000)}
_HINTS = {
    1046: "Name one in the URL, or in `schema`.",
    **dict.fromkeys((1969, 3024), "`timeout_seconds` sets the limit."),
    3748: "Grant this user SESSION_VARIABLES_ADMIN, so that its loads can be logged by row.",
}
_UNSECURED = {
    "mismatch, certificate is not valid": (
        "Connect by the name in the certificate, or add `ssl-mode=VERIFY_CA` to the URL to verify "
        "only its authority."
    ),
    "CERTIFICATE_VERIFY_FAILED": (
        "Add `ssl_ca=FILE` to the URL to trust the server's authority, "
        "or `ssl_verify_cert=false` to encrypt without verifying."
    ),
    "SSL is required": "To connect without encryption, put `ssl_disabled=true` in the URL.",
}


def translate(address: Address, error: Any) -> LevadaError:
    code, message = error.args if len(error.args) == 2 else (2000, "the connection is closed")
    message, state = without_row(str(message)), getattr(error, "sqlstate", None) or ""
    for failure, advice in _UNSECURED.items():
        if not state and failure in str(error):
            return LevadaError(f"{address}: {error.args[-1]}. {advice}")
    if code == TOO_WIDE:  # The server's advice, to use TEXT columns, has been taken.
        limit = message.partition(". Changing")[0].partition(". This includes")[0]
        return Refused(address, f"{limit}. Leave some fields out with `exclude`.")
    if code in _ABOUT_A_ROW or state[:2] in ("22", "23"):
        return Refused(address, message)
    hint = f" {_HINTS[code]}" if code in _HINTS else ""
    lost = not code or code in _CONNECTION_LOST or isinstance(error, OSError)
    return (LevadaError if lost else DatabaseError)(f"{address}: {message}.{hint}")


def code_of(error: DatabaseError) -> int:
    return int(getattr(error.__cause__, "args", [0])[0])


def without_row(message: str) -> str:
    return re.sub(r" at row \d+", "", message).rstrip(".")
