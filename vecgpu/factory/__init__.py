"""Building one env from whatever `make_vec` was given."""
