import pytest


def maker(make_vec, default_count, *modes):
    """A fixture that calls `make_vec` in each of these modes, and closes what it made."""

    @pytest.fixture(params=modes)
    def make(request):
        if request.param == "ray":
            request.getfixturevalue("ray_cluster")
        made = []

        def make(id, num_envs=default_count, **kwargs):
            made.append(make_vec(id, num_envs, request.param, **{"num_workers": 2, **kwargs}))
            return made[-1]

        make.mode = request.param
        yield make
        for envs in made:
            envs.close()

    return make
