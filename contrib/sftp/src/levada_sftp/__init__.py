"""SFTP storage for Levada."""
