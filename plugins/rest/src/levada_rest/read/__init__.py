"""`read: rest`."""
