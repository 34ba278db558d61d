session: mapping.yaml
params: {min_qty: 5}
profile: sqlite
bind: {store: {table: big_sales}}
