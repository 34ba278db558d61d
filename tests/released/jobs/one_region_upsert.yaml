name: one_region_upsert
steps:
  - read: sql
    connection: shop
    table: orders
    where: region = ${region}
    incremental: {field: updated_at}
  - {write: sql, connection: shop, table: one_region_upsert, mode: upsert, keys: [id]}
