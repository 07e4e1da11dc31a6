"""A study's tables, figures and HTML page."""
