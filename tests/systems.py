"""What the tests do differently on Windows and macOS."""

import sys

import psutil
import pytest

IS_WINDOWS = sys.platform == "win32"

posix_only = pytest.mark.skipif(IS_WINDOWS, reason="Windows has no fork and few signals")


def open_handles():
    return psutil.Process().num_handles() if IS_WINDOWS else psutil.Process().num_fds()
