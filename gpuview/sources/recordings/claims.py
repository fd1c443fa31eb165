"""Lets the recorders of one job on one node know of each other.

A claim is an abstract socket's name, so it is local to this node and ends with its process. The
site's recorders and the owner's have separate claims.
"""

import contextlib
import errno
import os
import socket
import zlib
from collections.abc import Iterator

from gpuview.sources.job_environment import OwnJob

ANY = "any"  # is held by whichever process of `gpuview record` came first
STEP = "step"  # is held by a recorder that is a step's own task


@contextlib.contextmanager
def claim(job: OwnJob, what: object) -> Iterator[bool]:
    """Holds a claim on `what` for this job, and yields False if another process has it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as lock:
        is_taken = False
        try:
            lock.bind(_address(job, what))
        except OSError as error:
            is_taken = error.errno == errno.EADDRINUSE
        yield not is_taken


def is_claimed(job: OwnJob, what: object) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(_address(job, what)) == 0


def must_give_way(job: OwnJob) -> bool:
    """Returns whether this is the site's recorder, and the job has started one of its own."""
    owners = job._replace(is_for_site=False)
    return job.is_for_site and (is_claimed(owners, ANY) or is_claimed(owners, STEP))


def _address(job: OwnJob, what: object) -> str:
    identity = repr((job.name._replace(started=0), os.getuid(), job.is_for_site, what))
    return f"\0gpuview-record-{zlib.crc32(identity.encode())}"
