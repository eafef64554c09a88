"""The vector env that `make_vec` returns."""
