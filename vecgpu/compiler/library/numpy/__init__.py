"""NumPy's functions and array methods."""
