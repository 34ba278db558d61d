"""A local web monitor for Levada."""
