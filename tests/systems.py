"""What the tests do differently on Windows and macOS."""

import sys

import pytest

IS_WINDOWS = sys.platform == "win32"

posix_only = pytest.mark.skipif(IS_WINDOWS, reason="Windows has no fork and few signals")
