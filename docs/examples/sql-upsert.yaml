# Loads a file into SQLite. The last line for each id wins, so it can be run again.
steps:
  - read: csv
    path: sql-orders.csv
  - write: sql
    url: sqlite:///shop.db
    table: orders
    mode: upsert
    keys: [id]
