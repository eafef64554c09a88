"""Python's data model: operators, containers, attributes and objects."""
