"""`state_dict` and `load_state_dict`. docs/reference/snapshots.md gives the stored format."""
