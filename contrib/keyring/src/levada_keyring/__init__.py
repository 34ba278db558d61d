"""Levada secrets from the system's keyring."""
