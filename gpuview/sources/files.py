"""Writes a file so that a failure keeps the old one, and opens one that is not trusted."""

import errno
import os
import stat
from typing import BinaryIO


def open_owned(path: str, uid: int) -> BinaryIO:
    """Opens a regular file of that user for reading. It follows no link, and waits for no pipe.

    Raises OSError for anything else, so that the caller reads only what that user could read.
    """
    file = open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")  # noqa: SIM115
    status = os.fstat(file.fileno())
    if status.st_uid != uid or not stat.S_ISREG(status.st_mode):
        file.close()
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    return file


def save(path: str, text: str, overwrite: bool, mode: int = 0o666) -> str:
    """Writes the file and returns its full path. Raises FileExistsError unless it may overwrite."""
    path = os.path.abspath(os.path.expanduser(path))
    draft = f"{path}.{os.getpid()}.part" if overwrite else path
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    with open(descriptor, "w", encoding="utf-8", newline="") as file:
        try:
            file.write(text)
            file.flush()
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)
            raise
    return path
