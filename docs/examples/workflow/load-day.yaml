# A mapping: one range of days, into SQLite. Running it again replaces those days.
params: {min_qty: 1}
steps:
  - {name: sales, read: csv, path: sales.csv}
  - transform: filter
    where: qty >= ${min_qty} AND day BETWEEN '(%dateMin|date%)' AND '(%dateMax|date%)'
  - name: store
    write: sql
    url: sqlite:///sales.db
    table: sales
    mode: replace
    replace_by: [day]
    allow_empty: true
