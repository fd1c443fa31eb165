"""Living within the limits that login nodes set."""

import contextlib
import mmap
import os
import resource
import threading

from gpuview.model.units import MIB

M_ARENA_MAX = -8
APP_BYTES, APP_FILES = 36 * MIB, 12  # the least that the app needs, once it is imported


def keep_address_space_small() -> None:
    """Each thread would reserve 8 MB for its stack, and with glibc 64 MB for a heap of its own."""
    threading.stack_size(MIB)
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        share_one_heap()


def share_one_heap() -> None:
    """With a heap for each thread, glibc keeps the room for a large answer in every one of them."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)


def check_room_for_the_app() -> None:
    """Raises OSError. Running out halfway through Textual's start can hang, or tell nothing."""
    mmap.mmap(-1, APP_BYTES).close()
    with contextlib.ExitStack() as files:
        for _ in range(APP_FILES):
            files.enter_context(open(os.devnull))
