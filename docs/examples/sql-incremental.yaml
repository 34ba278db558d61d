# Keeps a warehouse up to date with the shop.db that sql-upsert.yaml makes.
# The upsert takes its keys from the source's primary key.
steps:
  - read: sql
    url: sqlite:///shop.db
    tables: [orders]
    incremental: {field: updated_at, lookback: 10m}
  - write: sql
    url: ${env:WAREHOUSE_URL}
    mode: upsert
