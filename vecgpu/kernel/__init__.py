"""The kernel engine: a compiled env, on the CPU or on CUDA."""
