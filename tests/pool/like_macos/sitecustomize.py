"""With this folder on its path, Linux's Python lacks what macOS's does."""

import fcntl
import os

del fcntl.F_SETSIG, os.waitid, os.sched_getaffinity
vars(os).pop("memfd_create", None)  # conda's Python lacks it anyway
