"""Excel reader and writer for Levada."""
