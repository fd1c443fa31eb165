"""Words for an error that nothing expected: a limit of the user's that was reached, or a bug."""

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
# Slurm also says 'temporarily unavailable' of a busy controller.
_BY_MESSAGE = {
    r"(pthread_create|fork).*Resource temporarily unavailable": ("processes",),
    r"Too many open files$": ("open files",),
}
_THREAD_NOT_STARTED = "can't start new thread", "cannot join thread before it is started"


def describe_failure(error: BaseException) -> str:
    return limit_reached(error) or _describe_bug(error)


def _describe_bug(error: BaseException) -> str:
    """Its kind and its place. Its message and its variables may hold other people's data."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" in {trace.tb_frame.f_globals.get('__name__')}:{trace.tb_lineno}" if trace else ""
    return f"a bug in gpuview: {type(error).__name__}{place}"


def limit_reached(error: BaseException | None) -> str | None:
    """An error that was raised while handling such a one counts too."""
    while error and not _exhausted(error):
        error = error.__cause__ or error.__context__
    return _too_low(_exhausted(error)) if error else None


def limit_in_message(message: str) -> str | None:
    """Of a command that gpuview has started, which runs under the same limits."""
    found = (kinds for pattern, kinds in _BY_MESSAGE.items() if re.search(pattern, message))
    return next(map(_too_low, found), None)


def _too_low(kinds: tuple[str, ...]) -> str:
    in_force = [
        f"ulimit {flag} {soft // unit}"
        for kind in kinds
        for which, flag, unit in _LIMITS[kind]
        if (soft := resource.getrlimit(which)[0]) != resource.RLIM_INFINITY
    ]
    named = ", ".join(in_force) or "a cgroup's, or the machine's"
    return f"the limit on {' or '.join(kinds)} is too low ({named})"


def _exhausted(error: BaseException) -> tuple[str, ...]:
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
