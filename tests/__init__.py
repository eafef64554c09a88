import os

# Every test is to run the compiler, and to print the same on a slow machine.
os.environ.setdefault("VECGPU_CACHE_TRACES", "0")
os.environ.setdefault("VECGPU_PROGRESS", "0")
