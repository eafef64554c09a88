"""vecgpu envs as each trainer wants them. Nothing else in vecgpu imports these."""
