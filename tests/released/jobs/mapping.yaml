name: sales
timezone: Europe/Lisbon
params: {min_qty: 1}
steps:
  - name: sales
    read: csv
    path: sales.csv
    fields:
      - id
      - {name: qty, type: integer}
      - {name: price, path: Unit price, type: decimal}
  - {transform: filter, where: "qty >= ${min_qty}"}
  - {name: store, write: sql, connection: shop, table: sales, mode: replace}
errors: {max_rejects: 2}
expect: {min_rows: 1}
speed: {concurrency: 2}
