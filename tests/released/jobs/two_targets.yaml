steps:
  - {read: csv, path: contacts.csv}
  - {write: sql, connection: shop, table: two_targets, mode: append}
  - {write: csv, path: out/two_targets.csv}
