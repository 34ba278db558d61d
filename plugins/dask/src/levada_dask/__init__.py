"""Runs Levada jobs on a Dask cluster."""
