import pytest

import vecgpu


def maker(*modes):
    """A fixture that makes worlds in each of these modes, and closes them."""

    @pytest.fixture(params=modes)
    def make(request):
        if request.param == "ray":
            request.getfixturevalue("ray_cluster")
        made = []

        def make(id, num_envs=2, **kwargs):
            kwargs = {"num_workers": 2, **kwargs}
            made.append(vecgpu.make_parallel_vec(id, num_envs, request.param, **kwargs))
            return made[-1]

        yield make
        for envs in made:
            envs.close()

    return make


make = maker("sync")
make_local = maker("sync", "async")
make_any = maker("sync", "async", "ray")
