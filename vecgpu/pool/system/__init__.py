"""All that a pool does differently from one operating system to another.

The two modules have the same names. `posix` says what each is for.
"""

import sys

if sys.platform == "win32":
    from vecgpu.pool.system import windows

    system = windows
else:
    from vecgpu.pool.system import posix

    system = posix
