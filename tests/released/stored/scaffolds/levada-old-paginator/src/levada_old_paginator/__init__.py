"""The old-paginator paginator for Levada."""
