"""Apache Iceberg tables for Levada."""
