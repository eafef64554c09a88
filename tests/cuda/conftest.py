from tests.conformance.engines import CUDA_ENGINES, engine_fixture

engine = engine_fixture(CUDA_ENGINES)
