"""Runs Levada jobs."""
