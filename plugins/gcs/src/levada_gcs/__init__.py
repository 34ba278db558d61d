"""Google Cloud Storage for Levada."""
