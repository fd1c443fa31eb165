"""Looks up user and group names. A directory service such as LDAP may be slow, or lack a uid."""

import contextlib
import grp
import os
import pwd
import threading
import time

from gpuview.model.snapshot import SourceError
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


def _entry(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise SourceError(f"there is no user {name}") from None


def uid_of(other_user: str | None) -> int:
    """Returns that user's uid, or the caller's for None."""
    return _entry(other_user).pw_uid if other_user else os.getuid()


def groups_of(other_user: str | None) -> set[str]:
    """Returns the names of that user's groups, or of the caller's for None."""
    if other_user:
        gids = os.getgrouplist(other_user, _entry(other_user).pw_gid)
    else:
        gids = [os.getgid(), *os.getgroups()]
    names = set()
    for gid in set(gids):
        with contextlib.suppress(KeyError):
            names.add(grp.getgrgid(gid).gr_name)
    return names
