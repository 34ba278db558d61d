"""Any other database for which SQLAlchemy has a dialect and a driver."""
