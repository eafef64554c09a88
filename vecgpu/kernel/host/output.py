"""Writes what a kernel that buffers `print` has reported among its infos."""

from __future__ import annotations

import sys

from vecgpu.compiler.env.info_objects import PRINTED
from vecgpu.core.batch import Batch, Field
from vecgpu.kernel.host.info_objects import with_every_key


def write(batch: Batch, copies: slice) -> None:
    """In the order of the copies. One that has reset within its step printed for the step first."""
    columns = []
    for fields in [batch.final.info, batch.info] if batch.final else [batch.info]:
        own = {
            path: Field(*(None if column is None else column[copies] for column in field))
            for path, field in fields.items()
            if path[0] == PRINTED
        }
        if own:
            is_there, lines = with_every_key(own)[PRINTED,]
            assert lines is not None
            if batch.final and fields is batch.final.info:
                is_there = is_there & batch.final.mask[copies]
            columns.append(
                [x if is_due else () for is_due, x in zip(is_there.tolist(), lines, strict=True)]
            )
    text = "".join(line for parts in zip(*columns, strict=True) for part in parts for line in part)
    if text and sys.stdout is not None:
        sys.stdout.write(text)
        sys.stdout.flush()
