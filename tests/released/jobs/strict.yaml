steps:
  - {read: csv, path: sales.csv, types: {qty: integer}}
  - {write: csv, path: out/strict.csv}
