"""Column profiles of any Levada source."""
