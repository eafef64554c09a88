"""The multi-agent envs that come with vecgpu."""
