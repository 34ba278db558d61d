steps:
  - {read: csv, path: "inbox/*.csv", incremental: true}
  - {write: sql, connection: shop, table: inbox_append, mode: append}
