"""`levada import curl`."""
