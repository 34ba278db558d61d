# Joins the monthly sheets of sales.xlsx into one sheet of a new workbook.
steps:
  - read: excel
    path: sales.xlsx
    sheet_pattern: "2026-*"
    header_row: 3
    skip_last_rows: 1
    include_sheet_name: true
    sheet_name_field: month
  - write: excel
    path: year.xlsx
    sheet: Sales
