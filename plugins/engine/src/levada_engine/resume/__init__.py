"""Unfinished runs: what they left at each target, and what the next call does about it."""
