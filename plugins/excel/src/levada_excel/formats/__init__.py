"""The formats that calamine does not read, or reads wrongly."""
