"""`write: sql`: one transaction for each database, and in it one load for each table."""
