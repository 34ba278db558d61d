"""The old-auth auth for Levada."""
