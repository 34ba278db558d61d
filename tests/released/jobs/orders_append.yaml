steps:
  - read: sql
    connection: shop
    table: orders
    incremental: {field: updated_at, lookback: 1h}
  - {write: sql, connection: shop, table: orders_append, mode: append}
