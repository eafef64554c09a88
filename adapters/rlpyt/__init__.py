"""vecgpu for rlpyt."""
