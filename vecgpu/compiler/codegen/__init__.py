"""From IR to C++ text."""
