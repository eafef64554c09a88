from tests.agents.kernels.engines import KERNELS
from tests.conformance.engines import engine_fixture

engine = engine_fixture(KERNELS)
