"""Runs DataWorks and DataX job scripts with Levada."""
