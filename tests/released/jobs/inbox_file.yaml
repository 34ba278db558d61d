steps:
  - {read: csv, path: "inbox/*.csv", incremental: true}
  - {write: csv, path: "out/inbox_file-(%now|%Y%m%d-%H%M%S-%f%).csv"}
