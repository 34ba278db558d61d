steps:
  - read: sql
    connection: shop
    table: orders
    incremental: {field: updated_at}
  - {write: ledger, path: out/ledger.json}
