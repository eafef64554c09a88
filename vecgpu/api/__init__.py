"""The public functions, which choose an engine."""
