steps:
  - {read: csv, path: contacts.csv}
  - {write: sql, connection: shop, table: first_task, mode: append}
