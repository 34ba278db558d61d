"""Feeds: what an incremental job remembers with its target, and what follows from it."""
