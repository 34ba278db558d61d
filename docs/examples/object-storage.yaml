name: orders-export
params: {day: 2026-03-01}
connections:
  lake:
    storage:
      endpoint: ${env:LAKE_ENDPOINT}
      access_key: ${env:LAKE_ACCESS_KEY}
      secret_key: ${env:LAKE_SECRET_KEY}
steps:
  - read: csv
    path: orders.csv
  - write: parquet
    connection: lake
    path: s3://lake/orders/${day}/part-{part}.parquet
    max_file_mb: 256
    manifest: s3://lake/orders/${day}/manifest.json
