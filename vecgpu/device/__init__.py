"""Work on a GPU that needs no compiler."""
