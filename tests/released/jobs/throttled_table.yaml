steps:
  - read: sql
    connection: shop
    table: orders
  - {write: rest, connection: crm, url: /throttled_table}
