"""`write: rest`."""
