"""`read: sql`."""
