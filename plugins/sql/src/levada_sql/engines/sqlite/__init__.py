"""SQLite, through the standard library alone: a second copy of it would break its locks."""
