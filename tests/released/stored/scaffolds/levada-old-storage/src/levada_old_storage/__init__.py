"""The old-storage storage for Levada."""
