"""JSON and JSON Lines reader and writer for Levada."""

LINES_EXTENSIONS = ("jsonl", "ndjson", "geojsonl")
