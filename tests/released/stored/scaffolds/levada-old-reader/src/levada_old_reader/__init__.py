"""The old-reader reader for Levada."""
