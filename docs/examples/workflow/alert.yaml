# Leaves a file for a watchdog to find; a `write: rest` step could call a webhook instead.
steps:
  - read: sql
    url: sqlite:///sales.db
    query: SELECT ${message} AS message
  - {write: json, path: "alerts/(%now|timestamp%).jsonl"}
