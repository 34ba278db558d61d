"""The old-writer writer for Levada."""
