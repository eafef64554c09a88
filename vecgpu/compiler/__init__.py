"""Python source to typed IR to C++ text. Knows nothing of devices or of `VecEnv`."""
