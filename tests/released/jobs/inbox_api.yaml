steps:
  - {read: csv, path: "inbox/*.csv", incremental: true}
  - {write: rest, connection: crm, url: /inbox_api}
