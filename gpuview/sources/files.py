"""Writes a file so that a failure keeps the old one."""

import os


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
