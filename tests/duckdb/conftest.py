from tests.sql.conftest import *  # noqa: F403 (fixtures)
