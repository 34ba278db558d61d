"""A run: read, spool, settle, transform, stage, commit."""
