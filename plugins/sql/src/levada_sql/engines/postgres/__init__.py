"""PostgreSQL, through psycopg, with COPY in both directions."""
