steps:
  - {read: csv, path: contacts.csv}
  - {write: sql, connection: shop, table: killed_committing, mode: append}
