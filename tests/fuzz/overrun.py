"""A kernel that is told of one copy too many, which the sanitizers must catch."""

import vecgpu
from tests.fuzz.batches import built_together

if __name__ == "__main__":
    with built_together(is_optimised=False), vecgpu.make_vec("FrozenLake-v1", 3) as envs:
        envs._engine.recompiler.kernel.launch("vg_reset", {"count": 4})
