steps:
  - read: csv
    path: text-data/prices.csv
    date_format: "%d/%m/%Y"
    skip_last_rows: 1
  - write: csv
    path: prices-for-excel.csv
    for_excel: true
