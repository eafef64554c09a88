"""The interpreter that walks syntax trees."""
