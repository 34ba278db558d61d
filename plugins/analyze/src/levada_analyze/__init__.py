"""Column profiles of any Levada source."""

from typing import Any


def profile_json(source: Any, **choices: Any) -> str:
    """What `levada analyze --json` prints. The arguments are those of `levada_engine.sample`."""
    from levada_analyze.profile import profile_source
    from levada_toolkit.json import encode

    return encode(profile_source(source, **choices))
