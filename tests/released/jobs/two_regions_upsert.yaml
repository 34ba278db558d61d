name: two_regions_upsert
steps:
  - read: sql
    connection: shop
    table: orders
    where: region = ${region}
    incremental: {field: updated_at}
  - {write: sql, connection: shop, table: two_regions_upsert, mode: upsert, keys: [id]}
