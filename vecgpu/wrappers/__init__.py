"""Vector wrappers that keep results where they are."""
