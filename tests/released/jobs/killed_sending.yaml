steps:
  - {read: csv, path: contacts.csv}
  - {write: rest, connection: crm, url: /killed_sending}
