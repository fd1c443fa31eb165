"""Reads the request to be planned, from a script or a job, options and the environment.

It sends no command: the plan is worked out later, when the sources are joined.
"""

import os

from gpuview.model.job import Options
from gpuview.model.plan import PlanQuery, PlanRequest
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, decode, original
from gpuview.model.units import MIB
from gpuview.schedulers.slurm.options import read_request
from gpuview.schedulers.slurm.sbatch import options_in_environment, options_in_script
from gpuview.sources.context import SourceContext

SCRIPT_BYTES_READ = MIB


def open_reader(context: SourceContext | None = None) -> Reader[PlanQuery, PlanRequest]:
    return _PlanRequests(is_for_caller=not (context and context.other_user))


class _PlanRequests:
    def __init__(self, is_for_caller: bool) -> None:
        self._is_for_caller = is_for_caller

    def __call__(self, query: PlanQuery) -> PlanRequest:
        try:
            base = _options_in(query.script) if query.script else query.of_job
            is_submitted_here = self._is_for_caller and not query.waiting_job
            variables = {k: clean(v) for k, v in os.environ.items()} if is_submitted_here else {}
            request = read_request(base, query.options, options_in_environment(variables))
            return request._replace(waiting_job=query.waiting_job, needs=query.needs)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise SourceError(
                clean(f"{query.script}: {cause}" if query.script else f"{cause}")
            ) from None

    def close(self) -> None:
        """Does nothing.

        Having a `close` gets this reader dropped, with its plan, once it is no longer wanted.
        """


def read_script(path: str) -> str:
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        return decode(file.read(SCRIPT_BYTES_READ) or b"")


def _options_in(script: str) -> Options:
    if not (options := options_in_script(read_script(os.path.expanduser(original(script))))):
        raise ValueError("it has no #SBATCH line before its first command")
    return tuple((clean(name), clean(value)) for name, value in options)
