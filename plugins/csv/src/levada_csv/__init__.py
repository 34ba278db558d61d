"""CSV reader and writer for Levada."""
