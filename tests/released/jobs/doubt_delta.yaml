steps:
  - read: sql
    connection: shop
    table: orders
    incremental: {field: updated_at}
  - {write: rest, connection: crm, url: /doubt_delta}
