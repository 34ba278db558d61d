"""SQL database reader and writer for Levada."""
