"""The hook that this plugin adds to the kernel's."""

from typing import Any

from levada.hooks import hookspec


@hookspec
def levada_databases() -> Any:
    """Subclasses of `levada_sql.database.Database`, by URL scheme."""
