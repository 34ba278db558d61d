"""JSON and JSON Lines reader and writer for Levada."""
