"""The multi-particle envs."""
