"""Reports for people: the HTML page, figures and terminal tables."""
