"""S3 storage for Levada."""
