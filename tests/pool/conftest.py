from tests.pool.makers import maker
from vecgpu import make_vec

make = maker(make_vec, 1, "sync", "async")
make_pool = maker(make_vec, 1, "async", "ray")
make_async = maker(make_vec, 1, "async")
