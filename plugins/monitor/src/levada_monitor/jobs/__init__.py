"""The pages about job files, and starting them."""
