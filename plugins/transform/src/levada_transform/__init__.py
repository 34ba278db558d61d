"""Transforms for Levada."""
