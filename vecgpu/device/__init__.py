"""Arrays and elementwise work on the host or a GPU. None of it needs the compiler."""
