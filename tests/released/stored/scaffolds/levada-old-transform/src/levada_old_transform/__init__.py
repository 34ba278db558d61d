"""The old-transform transform for Levada."""
