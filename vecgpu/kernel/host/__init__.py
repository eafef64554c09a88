"""Moves state between a kernel's columns and plain Python instances."""
