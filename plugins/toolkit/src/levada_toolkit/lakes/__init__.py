"""What Delta and Iceberg have in common: a table is a list of files, swapped by one commit."""
