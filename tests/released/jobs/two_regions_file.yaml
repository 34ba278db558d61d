name: two_regions_file
steps:
  - read: sql
    connection: shop
    table: orders
    where: region = ${region}
    incremental: {field: updated_at}
  - {write: csv, path: "out/two_regions_file-(%now|%Y%m%d-%H%M%S-%f%).csv"}
