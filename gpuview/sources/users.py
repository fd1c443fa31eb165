"""User names, which may need a slow directory lookup, or not exist."""

import pwd
from functools import cache

from gpuview.model.text import clean


@cache
def user_name(uid: int) -> str:
    try:
        return clean(pwd.getpwuid(uid).pw_name)
    except (KeyError, OverflowError):
        return str(uid)
