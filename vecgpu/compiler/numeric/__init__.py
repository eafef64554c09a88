"""Numbers and arrays."""
