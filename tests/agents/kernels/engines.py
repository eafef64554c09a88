import vecgpu
from tests.conformance.engines import CUDA_ENGINES, Engine

KERNELS = [Engine("cpu", "kernel"), *CUDA_ENGINES]


def make(engine, env, num_envs=19, **kwargs):
    """By default, enough worlds to fill the lanes and leave some over."""
    kwargs = {"device": engine.device, "output": "numpy", **kwargs}
    engine.made.append(vecgpu.make_parallel_vec(env, num_envs, "kernel", **kwargs))
    return engine.made[-1]
