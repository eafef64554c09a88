"""Looking into Python objects: what they hold, who else holds them, and what has changed."""
