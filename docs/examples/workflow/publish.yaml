steps:
  - read: sql
    url: sqlite:///sales.db
    query: SELECT region, sum(qty) AS qty FROM sales GROUP BY region ORDER BY region
  - {write: csv, path: totals.csv}
