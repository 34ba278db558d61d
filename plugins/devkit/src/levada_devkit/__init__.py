"""Scaffold and conformance kit for Levada plugins."""
