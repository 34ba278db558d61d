"""DuckDB as an engine of `read: sql` and `write: sql`."""
