steps:
  - name: contacts
    read: csv
    path: contacts.csv
    types:
      name: text
  - write: sql
    url: sqlite:///shop.db
    table: saved
    mode: upsert
    keys:
      - id
