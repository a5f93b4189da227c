"""Words, figures and HTML from small tables."""
