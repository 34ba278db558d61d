"""REST reader, writer, paginators and auth for Levada."""

import sys

# httpx loads its own command line, with rich and pygments, unless that import fails. It would
# more than double the time that httpx takes to load.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
