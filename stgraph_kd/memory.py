"""A hint to the C library's allocator."""

import numpy as np


def keep_freed_memory() -> None:
    """Make glibc reuse freed blocks of up to 32 MB, and not return them to the system.

    Fetching them again costs up to a quarter of the run time. glibc raises its mmap threshold to
    the size of the largest block that was freed, so it is enough to allocate and free one array.
    """
    np.empty(2**25 - 2**16, np.uint8)
