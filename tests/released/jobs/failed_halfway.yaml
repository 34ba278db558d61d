steps:
  - {read: csv, path: contacts.csv}
  - {write: sql, connection: shop, table: failed_halfway, mode: append, commit_every: 2}
