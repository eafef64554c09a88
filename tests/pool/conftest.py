import pytest

import vecgpu


def maker(*modes):
    """A fixture that makes vector envs in each of these modes, and closes them."""

    @pytest.fixture(params=modes)
    def make(request):
        if request.param == "ray":
            request.getfixturevalue("ray_cluster")
        made = []

        def make(id, num_envs=1, **kwargs):
            made.append(
                vecgpu.make_vec(id, num_envs, request.param, **{"num_workers": 2, **kwargs})
            )
            return made[-1]

        make.mode = request.param
        yield make
        for envs in made:
            envs.close()

    return make


make = maker("sync", "async")
make_pool = maker("async", "ray")
make_async = maker("async")
