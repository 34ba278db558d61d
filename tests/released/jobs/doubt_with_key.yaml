# With a name, the idempotency keys do not depend on where this file lies.
name: doubt_with_key
steps:
  - {read: csv, path: contacts.csv}
  - {write: rest, connection: crm, url: /doubt_with_key, idempotency_header: Idempotency-Key}
