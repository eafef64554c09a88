import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    """Tests start cold and leave the user's cache alone, unless VECGPU_CACHE_DIR is set."""
    with pytest.MonkeyPatch.context() as patch:
        if "VECGPU_CACHE_DIR" not in os.environ:
            patch.setenv("VECGPU_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        patch.setenv("SDL_VIDEODRIVER", "dummy")
        yield
