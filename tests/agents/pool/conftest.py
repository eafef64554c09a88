from tests.pool.makers import maker
from vecgpu import make_parallel_vec

make = maker(make_parallel_vec, 2, "sync")
make_local = maker(make_parallel_vec, 2, "sync", "async")
make_any = maker(make_parallel_vec, 2, "sync", "async", "ray")
