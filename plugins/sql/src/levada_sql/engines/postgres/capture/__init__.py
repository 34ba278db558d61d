"""`capture`: the changes of PostgreSQL tables, from its log by pgoutput."""
