"""Describes unexpected errors, as either a resource limit that the user has reached or a bug."""

import errno
import re
import resource

from gpuview.model.units import KIB

_LIMITS = {
    "memory": ((resource.RLIMIT_AS, "-v", KIB), (resource.RLIMIT_DATA, "-d", KIB)),
    "processes": ((resource.RLIMIT_NPROC, "-u", 1),),
    "open files": ((resource.RLIMIT_NOFILE, "-n", 1),),
}
_BY_ERRNO = {errno.ENOMEM: "memory", errno.EAGAIN: "processes", errno.EMFILE: "open files"}
# 'Temporarily unavailable' alone is not enough: Slurm also says it when its controller is busy.
_BY_MESSAGE = {
    r"(pthread_create|fork).*Resource temporarily unavailable": ("processes",),
    r"Too many open files$": ("open files",),
}
_THREAD_NOT_STARTED = "can't start new thread", "cannot join thread before it is started"


def describe_failure(error: BaseException) -> str:
    return limit_reached(error) or _describe_bug(error)


def _describe_bug(error: BaseException) -> str:
    """Describes a bug by the exception's type and the line that raised it.

    The exception's message and variables are left out, since they may hold other people's data.
    """
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" in {trace.tb_frame.f_globals.get('__name__')}:{trace.tb_lineno}" if trace else ""
    return f"a bug in gpuview: {type(error).__name__}{place}"


def limit_reached(error: BaseException | None) -> str | None:
    """Returns a message naming the resource limit that caused the error, or None if none did.

    The error's chain of causes is searched too.
    """
    while error and not _exhausted(error):
        error = error.__cause__ or error.__context__
    return _describe_limits(_exhausted(error)) if error else None


def limit_in_message(message: str) -> str | None:
    """Returns a message naming the resource limit that a command's error points to, or None.

    The commands that gpuview starts run under the same limits as gpuview itself.
    """
    found = (kinds for pattern, kinds in _BY_MESSAGE.items() if re.search(pattern, message))
    return next(map(_describe_limits, found), None)


def _describe_limits(kinds: tuple[str, ...]) -> str:
    in_force = [
        f"ulimit {flag} {soft // unit}"
        for kind in kinds
        for which, flag, unit in _LIMITS[kind]
        if (soft := resource.getrlimit(which)[0]) != resource.RLIM_INFINITY
    ]
    named = ", ".join(in_force) or "a cgroup's, or the machine's"
    return f"the limit on {' or '.join(kinds)} is too low ({named})"


def _exhausted(error: BaseException) -> tuple[str, ...]:
    """Returns the kinds of resource whose exhaustion would explain the error."""
    if isinstance(error, MemoryError) or (
        isinstance(error, ImportError) and "map" in str(error).split()
    ):
        return ("memory",)
    if isinstance(error, OSError) and error.errno in _BY_ERRNO:
        return (_BY_ERRNO[error.errno],)
    if isinstance(error, RuntimeError) and str(error) in _THREAD_NOT_STARTED:
        is_bounded = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
        return ("memory", "processes") if is_bounded else ("processes",)
    return ()
