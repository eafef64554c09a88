"""`state_dict` and `load_state_dict`. docs/snapshots.md gives the stored format."""
