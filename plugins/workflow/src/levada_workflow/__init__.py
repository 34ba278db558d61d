"""Workflows of Levada jobs."""
