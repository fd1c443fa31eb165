"""Looks up user and group names. A directory service such as LDAP may be slow, or lack a uid."""

import contextlib
import grp
import os
import pwd
import threading
import time

from gpuview.model.text import clean

_names: dict[int, str] = {}
_pending: dict[int, tuple[threading.Thread, float]] = {}
_lock = threading.Lock()


def user_name(uid: int, wait_s: float = 2) -> str:
    """Returns the user's name, or the uid as text if no name is known within `wait_s`.

    A directory service that hangs is waited for only once.
    """
    with _lock:
        if uid in _names:
            return _names[uid]
        if uid not in _pending:
            _pending[uid] = (
                threading.Thread(target=_look_up, args=[uid], daemon=True),
                time.monotonic(),
            )
            _pending[uid][0].start()
        lookup = _pending[uid][0]
        oldest = min(asked for _, asked in _pending.values())
    lookup.join(max(0, oldest + wait_s - time.monotonic()))
    return _names.get(uid, str(uid))


def _look_up(uid: int) -> None:
    name = str(uid)
    with contextlib.suppress(KeyError, OverflowError):
        name = clean(pwd.getpwuid(uid).pw_name)
    with _lock:
        _names[uid] = name
        del _pending[uid]


def my_groups() -> set[str]:
    names = set()
    for gid in {os.getgid(), *os.getgroups()}:
        with contextlib.suppress(KeyError):
            names.add(grp.getgrgid(gid).gr_name)
    return names
