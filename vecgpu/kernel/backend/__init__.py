"""From a compiled program to C++ text, a binary and a launch."""
