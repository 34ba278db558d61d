name: one_region_api
steps:
  - read: sql
    connection: shop
    table: orders
    where: region = ${region}
    incremental: {field: updated_at}
  - {write: rest, connection: crm, url: /one_region_api}
