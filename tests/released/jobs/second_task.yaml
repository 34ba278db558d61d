steps:
  - {read: csv, path: contacts.csv}
  - {write: rest, connection: crm, url: /second_task}
