"""Following every path through a method, and joining paths again."""
