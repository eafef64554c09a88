from tests.conformance.engines import ENGINES, engine_fixture

engine = engine_fixture(ENGINES)
