"""Local files, standard streams and web files for Levada."""
