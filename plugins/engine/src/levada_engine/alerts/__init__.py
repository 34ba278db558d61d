"""Tells a job's channels how it ended."""
