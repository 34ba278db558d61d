"""Parquet reader and writer for Levada."""
