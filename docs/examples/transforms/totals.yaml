# A join and an aggregate over two sources.
params: {status: paid}
steps:
  - {name: customers, read: csv, path: customers.csv}
  - {name: orders, read: json, path: orders.jsonl}
  - {name: lines, transform: explode, field: items}
  - transform: sql
    from: [lines, customers]
    query: |
      select c.country, sum(l.qty * l.price) as total
      from lines l join customers c on c.id = l.customer
      where l.status = ${status}
      group by all order by total desc
  - {write: csv, path: totals.csv}
