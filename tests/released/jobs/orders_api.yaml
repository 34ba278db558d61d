steps:
  - read: sql
    connection: shop
    table: orders
    incremental: {field: updated_at, lookback: 1h}
  - {write: rest, connection: crm, url: /orders_api}
