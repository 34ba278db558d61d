steps:
  - {read: csv, path: contacts.csv}
  - {write: rest, connection: crm, url: /batches, batch_size: 2}
