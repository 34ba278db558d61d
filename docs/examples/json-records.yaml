steps:
  - read: json
    path: text-data/orders.json
    records: result.orders
    fields: [id, total, {name: city, path: customer.city}]
  - write: json
    path: orders.jsonl
    keep_nulls: false
