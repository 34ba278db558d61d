"""Compares two ends by key and by value."""
