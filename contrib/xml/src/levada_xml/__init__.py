"""XML reader for Levada."""
