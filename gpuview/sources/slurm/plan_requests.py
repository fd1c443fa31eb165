"""Reads what is to be planned. It sends no command: the join works the plan out."""

import os

from gpuview.model.plan import Options, PlanQuery, PlanRequest
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, decode, original
from gpuview.model.units import MIB
from gpuview.schedulers.slurm.options import options_in_script, read_request
from gpuview.sources.context import SourceContext

SCRIPT_BYTES_READ = MIB


def open_reader(_context: SourceContext | None = None) -> Reader[PlanQuery, PlanRequest]:
    return _PlanRequests()


class _PlanRequests:
    def __call__(self, query: PlanQuery) -> PlanRequest:
        try:
            base = _options_in(query.script) if query.script else query.of_job
            return read_request(base, query.options)._replace(waiting_job=query.waiting_job)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise SourceError(
                clean(f"{query.script}: {cause}" if query.script else f"{cause}")
            ) from None

    def close(self) -> None:
        """A reader that can be closed is dropped when it is not wanted, and its plan with it."""


def _options_in(script: str) -> Options:
    path = os.path.expanduser(original(script))
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        options = options_in_script(decode(file.read(SCRIPT_BYTES_READ) or b""))
    # Without any option, the request would be taken for the default one, which has a GPU.
    return tuple((name, clean(value)) for name, value in options) or (("nodes", "1"),)
