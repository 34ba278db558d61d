"""Azure Blob Storage for Levada."""
