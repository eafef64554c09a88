"""The engines that run envs as Python."""
