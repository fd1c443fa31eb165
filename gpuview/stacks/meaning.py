"""Tells from a Python stack what its process is doing, and what it waits for.

Each pattern is searched in a frame's `file:function`, without the function's class.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from gpuview.model.stacks import Activity, Awaited, Pause, Spot, Stack, StackFrame

_COLLECTIVES = (
    r"all_?reduce\w*|all_?gather\w*|reduce_?scatter\w*|all_?to_?all\w*|\w*barrier|bcast"
    r"|broadcast(?!_(to|tensors|shapes|arrays|all|in_dim))\w*"
)
_STANDARD_LIBRARY = re.compile(r"^<|/lib(64)?/python[\d.t]+/(?!(site|dist)-packages)")
_WORKER_BEGINS = re.compile(r"multiprocessing/process\.py:(_bootstrap|run)$")
_NEVER = "(?!)"
_SLEEP = re.compile(r"\bsleep\(")


class Sign(NamedTuple):
    """What shows in a library's frame, in the name of the user's function, or in her line."""

    library: str
    function: str = _NEVER
    source: str = _NEVER

    def is_in(self, frame: StackFrame) -> bool:
        if frame.is_own:
            return bool(re.search(self.function, _bare_name(frame), re.IGNORECASE))
        return bool(re.search(self.library, f"{frame.file}:{_bare_name(frame)}"))


def _words(*words: str) -> str:
    return rf"(^|_)({'|'.join(words)})(_|\d|$)"


# The first that fits counts.
_AWAITED: dict[Awaited, Sign] = {
    "ranks": Sign(
        r"torch/distributed/(distributed_c10d|rendezvous|_functional_collectives)\.py:"
        r"(?!get_|_get_|is_|_check_|_rank_|<module>)|torch/distributed/utils\.py:_(sync|verify)"
        r"|parallel/distributed\.py:(_sync_|_distributed_broadcast|_pre_forward)"
        r"|horovod/\w+/mpi_ops\.py|jax/experimental/multihost_utils\.py"
        rf"|jax/_src/distributed\.py:initialize|:({_COLLECTIVES})$",
        rf"^_?({_COLLECTIVES})$",
        rf"(?i)\b({_COLLECTIVES})(\.wait)?\(|\b(\w*comm\w*|dist)\.(recv|s?send|gather|scatter|reduce)"
        r"|\b(work|handle|req|request)\w*\.wait(all)?\(|\bTCPStore\(|\bstore\.(get|wait)\(",
    ),
    "gpu": Sign(
        r"torch/autograd/\w+\.py:(_engine_run_)?backward$|torch/cuda/\w+\.py:synchronize$"
        r"|torch/_tensor(_str)?\.py:(__format__|__repr__|__array__)$|amp/grad_scaler\.py:_maybe_opt"
        r"|jax/.*:(block_until_ready|_value)$",
        source=r"\.(item|cpu|tolist|synchronize|block_until_ready|cuda)\(|\.to\((\w+\.)?(device|rank)",
    ),
    "work": Sign(
        r"asyncio/base_events\.py:_run_once$|socketserver\.py:serve_forever$"
        r"|multiprocessing/resource_tracker\.py:main$|/(pdb|cmd|code)\.py:(cmdloop|interact)$"
    ),
    "helpers": Sign(
        r"data/dataloader\.py:(_try_get_data|_shutdown_workers)$|subprocess\.py:(wait|_communicate"
        r"|communicate)$|multiprocessing/(pool\.py:(get|next)|process\.py:join)$|threading\.py:join$"
        r"|concurrent/futures/_base\.py:(result|wait|as_completed)$|/queues?\.py:get$",
        source=r"\bos\.(system|wait|waitpid)\(",
    ),
}
_WORKER_LOOP = Sign(
    r"data/_utils/worker\.py:_worker_loop$|multiprocessing/pool\.py:worker$"
    r"|futures/process\.py:_process_worker$"
)

_SAVING = Sign(
    r"torch/serialization\.py:save$|safetensors/\w+\.py:save|distributed/checkpoint/.*:\w*save"
    r"|orbax/.*:save$|:_?save_(checkpoint|pretrained|model|state)$|numpy/.*:savez?(_compressed)?$",
    _words("save", "saving", "(write|store|dump|upload|do)_(checkpoint|ckpt|model)s?")
    + r"|^(checkpoint|ckpt|checkpointing)$",
    r"\b(pickle|joblib|json)\.dump\(|\.save\w*\(",
)
_PAUSES: dict[Pause, Sign] = {
    "saving": _SAVING,
    "compiling": Sign(
        r"torch/_dynamo/convert_frame\.py|torch/_inductor/(compile_fx|async_compile|codecache)\.py"
        r"|utils/cpp_extension\.py:_run_ninja_build$|triton/(compiler/|runtime/autotuner\.py:_bench)"
        r"|jax/_src/compiler\.py|numba/core/compiler",
        _words("compile", "compiling", "jit", "autotune", "warm_?up", "build_kernels?"),
    ),
    "evaluating": Sign(
        r"loops/evaluation_loop\.py:run$|transformers/trainer\w*\.py:(evaluate|predict)$",
        _words("eval", "evaluate", "evaluation", "validate", "validation", "valid", "val", "test"),
    ),
}
_DATA = Sign(
    r"torch/utils/data/|/(datasets|webdataset|streaming|litdata|nvidia/dali|grain)/\w+\.py"
    r"|tensorflow/python/data/|/(PIL|h5py|pandas/io|pyarrow|decord|soundfile)\b",
    _words("load", "loader", "fetch", "read", "decode", "collate", "augment", "preprocess")
    + r"|^__(getitem|next)__$|(^|_)(next|get|make|prepare)_(batch|data|sample|shard)|^batches$",
    r"\bnext\(|\bfor .* in .*(loader|dataset|batches)",
)
_COMPUTE = Sign(
    r"torch/(nn|autograd|optim|cuda|amp)/|/(jax|flax|cupy|keras|deepspeed/runtime)/",
    _words("forward", "backward", "compute", "step", "update", "optimi[sz]e"),
)
_OVERHEAD = Sign(r"/(logging|tqdm|wandb|tensorboard\w*|mlflow|matplotlib)/|importlib\._bootstrap")


def _bare_name(frame: StackFrame) -> str:
    return frame.function.rpartition(".")[2]


def without_parents_frames(stack: Stack) -> Stack:
    """Returns a worker's stack without the frames that it has only inherited from its parent."""
    names = (f"{frame.file}:{_bare_name(frame)}" for frame in stack)
    return stack[: next((at for at, x in enumerate(names) if _WORKER_BEGINS.search(x)), len(stack))]


def is_in_standard_library(frame: StackFrame) -> bool:
    return not frame.is_own and bool(_STANDARD_LIBRARY.search(frame.file))


def telling_frame(stack: Stack) -> StackFrame | None:
    """Returns the innermost frame of the user's, or failing that of an installed package."""
    own = (frame for frame in stack if frame.is_own)
    packaged = (frame for frame in stack if not is_in_standard_library(frame))
    return next(own, None) or next(packaged, None)


@lru_cache(maxsize=4096)
def spot_of(stack: Stack) -> Spot:
    """Returns what one sample with this stack shows."""
    awaits, call = _awaited(stack)
    return Spot(1, telling_frame(stack), _activity(stack, awaits), awaits, call, _pause(stack))


def _line_shows(sign: Sign, stack: Stack) -> re.Match[str] | None:
    """Searches the user's line if it is the innermost frame, since a call into C has no frame."""
    return re.search(sign.source, stack[0].source or "") if stack else None


def _awaited(stack: Stack) -> tuple[Awaited | None, str | None]:
    """Returns what the stack waits for, and in which call."""
    first_own = next((at for at, frame in enumerate(stack) if frame.is_own), len(stack))
    called = stack[:first_own]  # a hook or a callback of the user's does not wait, but its caller
    for awaited, sign in _AWAITED.items():
        named = (frame for frame in stack[::-1] if frame.is_own or frame in called)
        if frame := next(filter(sign.is_in, named), None):
            if awaited == "helpers" and any(map(_WORKER_LOOP.is_in, called)):
                break
            return awaited, _bare_name(frame).lstrip("_")
        if match := _line_shows(sign, stack):
            return awaited, match[0].strip(".(").partition("(")[0].rpartition(".")[2]
    is_idle_worker = any(map(_WORKER_LOOP.is_in, called)) and any(
        frame.file.endswith("/queues.py") and _bare_name(frame) == "get" for frame in called
    )
    return ("work", None) if is_idle_worker else (None, None)


def _pause(stack: Stack) -> Pause | None:
    for pause, sign in _PAUSES.items():
        if any(map(sign.is_in, stack)) or _line_shows(sign, stack):
            return pause
    return None


def _activity(stack: Stack, awaits: Awaited | None) -> Activity:
    if any(map(_SAVING.is_in, stack)) or _line_shows(_SAVING, stack):
        return "saving"
    if awaits == "ranks":
        return "communication"
    if awaits == "work":
        return "other"
    libraries = [frame for frame in stack if not frame.is_own]
    if any(map(_DATA.is_in, libraries)):  # a transform is a module too, but computes no step
        return "data"
    if awaits == "gpu":
        return "compute"
    by_sign: dict[Activity, Sign] = {"data": _DATA, "other": _OVERHEAD, "compute": _COMPUTE}
    for at, frame in enumerate(stack):
        shown = (activity for activity, sign in by_sign.items() if sign.is_in(frame))
        if frame.is_own and re.search(_DATA.source, frame.source or ""):
            return "data" if at == 0 else next(shown, "data")
        if activity := next(shown, None):
            return activity
    return "other" if awaits or not stack or _SLEEP.search(stack[0].source or "") else "compute"
