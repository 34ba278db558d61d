"""The settings of a session."""

import math

from levada_sql.database import Database

_SQL_MODE = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
# A server's own values of these could cut a result, hide a warning or pass over a constraint.
_SETTINGS = (
    "time_zone = '+00:00'",
    f"sql_select_limit = {2**64 - 1}, group_concat_max_len = {2**30}, sql_big_selects = 1",
    "sql_auto_is_null = 0, sql_safe_updates = 0, sql_notes = 1, completion_type = 0",
    "foreign_key_checks = 1, unique_checks = 1",
)
# A reader keeps the other modes, for which its `query` may be written.
_READING_MODE = "trim(BOTH ',' FROM replace(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', ''))"


def for_session(db: Database, is_mariadb: bool) -> str:
    wait, seconds = math.ceil(db.lock_seconds), db.timeout_seconds
    settings = [
        *_SETTINGS,
        f"lock_wait_timeout = {wait}, innodb_lock_wait_timeout = {wait}",
        f"net_write_timeout = {min(math.ceil(seconds), 31_536_000)}",
        f"max_statement_time = {seconds}, check_constraint_checks = 1, max_error_count = 64"
        if is_mariadb
        else f"max_execution_time = {math.ceil(seconds * 1000)}",
        f"sql_mode = '{_SQL_MODE}'" if db.writes else f"sql_mode = {_READING_MODE}",
    ]
    return f"SET SESSION {', '.join(settings)}"
