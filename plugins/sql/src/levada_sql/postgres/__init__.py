"""PostgreSQL: psycopg for statements and COPY, ADBC for reading rows."""
