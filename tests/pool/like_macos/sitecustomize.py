"""With this folder on its path, Linux's Python lacks what macOS's does."""

import fcntl
import os

del fcntl.F_SETSIG, os.memfd_create, os.waitid, os.sched_getaffinity
