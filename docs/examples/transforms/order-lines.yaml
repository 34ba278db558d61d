# One line for each item of an order, with the bad ones set aside.
steps:
  - {name: customers, read: csv, path: customers.csv}
  - {name: orders, read: json, path: orders.jsonl}
  - transform: filter
    where: status <> 'cancelled'
  - transform: explode
    field: items
    keys: [{name: order_id, path: id}, customer]
  - name: valid
    transform: validate
    rules: [qty > 0]
    unique: [[order_id, sku]]
  - transform: derive
    columns: {total: qty * price}
  - transform: lookup
    with: customers
    keys: {customer: id}
    fields: [country]
    missing: reject
  - {name: lines, write: csv, path: lines.csv}
  - {name: set_aside, from: valid.rejects, write: json, path: rejects.jsonl}
