import functools

import pytest

from tests.conformance.engines import CUDA_ENGINES, Engine, engine_fixture

engine = engine_fixture([Engine("host", "sync"), *CUDA_ENGINES])


@pytest.fixture(params=["arrays", "torch"])
def make(request, engine):
    """Makes envs with NumPy, CuPy or torch results, on the host and on CUDA."""
    own = "cupy" if engine.is_cuda else "numpy"
    return functools.partial(engine.make, output="torch" if request.param == "torch" else own)
