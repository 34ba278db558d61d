steps:
  - read: sql
    connection: shop
    table: orders
    incremental: {field: updated_at, lookback: 1h}
  - {write: csv, path: "out/orders_file-(%now|%Y%m%d-%H%M%S-%f%).csv"}
