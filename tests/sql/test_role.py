"""What an engine's author can rely on."""

import pytest

from levada.registry import registry
from levada_sql import database
from levada_sql.connection import address_of, engine_of
from levada_toolkit.values import Url

PUBLIC = """
ANY_DECIMAL BATCH_BYTES GRACE_SECONDS OWN_PREFIX ROW SMALL_BYTES STANDARD_TYPES Address Answer
Catalogue Column Database DatabaseError Merge Name Part Refuse Refused Selection Snapshot
Statement Table Values Window listed
all_fit bind decimal_size decimal_type declaration declared_digits digits_needed escaped
flattened integer_bits is_number is_time is_uuid largest native_type needs_nanoseconds places_of
tab_separated temporal_column text_of time_unit unscaled
UNBUILT UNTYPED Dependent Follower Lost Numbering
Definition Entry ForeignKey Index Leave Origin Structure column_named ddl pointing_ahead some_of

    SLOT_PREFIX Capturing ChangeLog Snapshots Watched"""


def test_the_public_names_stay():
    assert sorted(database.__all__) == sorted(PUBLIC.split())


@pytest.mark.parametrize(
    ("url", "engine", "label"),
    [
        ("postgres://me:secret@db/shop", "postgresql", "postgresql://db:5432/shop"),
        ("PostgreSQL+psycopg2://db:1/?dbname=shop", "postgresql", "postgresql://db:1/shop"),
        ("postgresql+pg8000://db/shop", "generic", "postgresql://db/shop"),
        ("mariadb://db/shop?unix_socket=/run/s", "mysql", "mysql:///run/s:3306/shop"),
        ("mssql+pyodbc://db/shop", "generic", "mssql://db/shop"),
        ("sqlite+pysqlite:////data/../a%20b.db", "sqlite", "sqlite:////a%20b.db"),
        ("duckdb:////shop.db", "duckdb", "duckdb:////shop.db"),
    ],
)
def test_a_url_leads_to_its_engine_and_to_the_name_that_state_is_kept_by(url, engine, label):
    assert engine_of(url) is registry().load("database", engine)
    assert str(address_of(Url(url))) == label
