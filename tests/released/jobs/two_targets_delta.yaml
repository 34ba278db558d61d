steps:
  - read: sql
    connection: shop
    table: orders
    incremental: {field: updated_at}
  - {write: sql, connection: shop, table: two_targets_delta, mode: append}
  - {write: csv, path: "out/two_targets_delta-(%now|%Y%m%d-%H%M%S-%f%).csv"}
