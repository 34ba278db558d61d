"""Reading every page, and knowing that it was every page."""
