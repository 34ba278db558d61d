name: two_regions_append
steps:
  - read: sql
    connection: shop
    table: orders
    where: region = ${region}
    incremental: {field: updated_at}
  - {write: sql, connection: shop, table: two_regions_append, mode: append}
