steps:
  - {read: sql, connection: shop, query: "SELECT id FROM orders WHERE region = ${region} ORDER BY id"}
  - {write: csv, path: "out/${region}.csv", overwrite: true}
