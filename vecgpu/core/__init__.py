"""Buffers, arrays and the contract that every engine keeps."""
