"""A hint to the C library's allocator."""

import numpy as np


def keep_freed_memory() -> None:
    """glibc returns freed blocks to the system unless it has seen larger ones.

    Fetching them again costs up to a quarter of the work. Freeing one large array shows it that.
    """
    np.empty(2**25 - 2**16, np.uint8)
