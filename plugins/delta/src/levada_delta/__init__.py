"""Delta Lake tables for Levada."""
