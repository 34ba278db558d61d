# A session: the same mapping, with another parameter and another table.
session: load-day.yaml
params: {min_qty: 5, dateMin: 2026-03-01, dateMax: 2026-03-03}
bind: {store: {table: big_sales}}
