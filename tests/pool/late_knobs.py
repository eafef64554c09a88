"""Only a method imports this."""

FRICTION = 1
