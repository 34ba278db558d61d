"""Reads the streams of any Singer tap."""
