"""Keeps gpuview within the resource limits (ulimits) that login nodes set."""

import contextlib
import mmap
import os
import resource
import threading

from gpuview.model.units import MIB

M_ARENA_MAX = -8
# The least memory and open files that the app needs, once it is imported.
APP_BYTES = 36 * MIB
APP_FILES = 12


def keep_address_space_small() -> None:
    """Gives threads small stacks and, if the address space is limited, one shared heap.

    Otherwise each thread would reserve 8 MB for its stack, and with glibc 64 MB for a heap of its
    own.
    """
    threading.stack_size(MIB)
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        share_one_heap()


def share_one_heap() -> None:
    """Makes all threads allocate from a single glibc heap.

    With a heap for each thread, glibc keeps the room for a large answer in every one of them.
    """
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)


def check_room_for_the_app() -> None:
    """Raises OSError if the limits leave too little memory or too few open files for the app.

    Running out halfway through Textual's start can hang, or fail with no message.
    """
    mmap.mmap(-1, APP_BYTES).close()
    with contextlib.ExitStack() as files:
        for _ in range(APP_FILES):
            files.enter_context(open(os.devnull))
