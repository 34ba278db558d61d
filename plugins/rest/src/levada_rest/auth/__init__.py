"""The ways to authenticate."""
