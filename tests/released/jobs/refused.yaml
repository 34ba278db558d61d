steps:
  - {read: csv, path: misspelt.csv}
  - {write: rest, connection: crm, url: /refused}
