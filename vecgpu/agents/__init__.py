"""Many agents: PettingZoo's parallel API, batched."""
