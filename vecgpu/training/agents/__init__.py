"""Many agents: who plays for which side, and what each group learns from."""
