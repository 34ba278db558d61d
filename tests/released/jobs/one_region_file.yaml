name: one_region_file
steps:
  - read: sql
    connection: shop
    table: orders
    where: region = ${region}
    incremental: {field: updated_at}
  - {write: csv, path: "out/one_region_file-(%now|%Y%m%d-%H%M%S-%f%).csv"}
