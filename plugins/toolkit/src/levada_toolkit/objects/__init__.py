"""What `object_store` is made of."""
