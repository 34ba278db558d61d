"""`levada import openapi`."""
