steps:
  - read: rest
    connection: crm
    url: /pages
    records: data
    paginate: {type: cursor, cursor_path: next, cursor_param: after}
  - {write: csv, path: out/killed_reading.csv}
