"""The ways in which programs fail, each with a pattern for its log lines. The first match wins."""

import re
from functools import cache, lru_cache, partial

from gpuview.logs.patterns import bounded
from gpuview.model.log_scan import Cause

# Only lines with one of these words are looked at. A test checks that every example has one.
KEYWORDS = (
    "error", "exception", "traceback", "fail", "kill", "memory", "fault", "not found", "no such",
    "no space", "quota", "nan", "finite", "abort", "cancel", "interrupt", "timeout", "timed out",
    "terminat", "denied", "dumped", "xid", "nccl warn", "exit", "unable", "fallen", "mismatch",
    "fatal", "could not", "not enough", "loaded runtime", "duplicate gpu", "signal", "sigsegv",
    "illegal instruction",
)  # fmt: skip

TIME_LIMIT = Cause(
    "time-limit",
    "time limit",
    "reached the time limit",
    "Ask for more time, or save checkpoints and resume.",
    r"CANCELLED AT \S+ DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT",
    "stop",
)
PREEMPTED = Cause(
    "preempted",
    "preempted",
    "got preempted",
    "Submit it again; checkpoints keep its work.",
    r"CANCELLED AT \S+ DUE TO (PREEMPTION|JOB REQUEUE)",
    "stop",
)
NODE_FAILURE = Cause(
    "node-failure",
    "node failure",
    "lost a node",
    "Submit it again.",
    r"CANCELLED AT \S+ DUE TO NODE FAILURE|srun: error: Node failure on",
    "stop",
)
CANCELLED = Cause(
    "cancelled", "cancelled", "got cancelled", "", r"\*\*\* JOB \S+ ON \S+ CANCELLED AT", "stop"
)
OOM_KILL = Cause(
    "host-oom",
    "out of memory",
    "ran out of host memory",
    "Ask for more memory, or use fewer data loader workers.",
    r"Detected \d+ oom[-_]kill|srun: error: .* Out Of Memory|[Ee]xceeded (job|step) memory limit"
    r"|exceeded (its )?memory (limit|quota)|Out of memory: Kill(ed)? process"
    r"|job killed: v?mem|TERM_MEMLIMIT|OOM killer terminated",
)
HARDWARE = Cause(
    "hardware",
    "faulty GPU",
    "met a faulty GPU",
    "Tell the admins, and run it again on other nodes.",
    r"(?i:uncorrectable (ECC|NVLink))|ECC_UNCORRECTABLE|(ECC|Nvlink)Uncorrectable"
    r"|fallen off the bus|GPU is lost|GPU_IS_LOST|GPU requires reset"
    r"|Unable to determine the device handle"
    r"|Xid\b.*: (48|62|64|74|79|94|95|119|120|140),|over nvlink or a hardware error",
)
NAN_LOSS = Cause(
    "nan-loss",
    "NaN loss",
    "diverged: the loss became NaN",
    "Lower the learning rate, clip the gradients, or use bf16 in place of fp16.",
    r"(?i:\bloss\b.{0,24}\b(is|became|was|went|got|being) (a )?"
    r"(nan|inf(inite)?|non-finite|not finite)\b"
    r"|\b(nan|non-finite)( or inf|/inf)?( values?)?( \w+){0,3} (loss|gradients?|grad norm)\b"
    r"(?!( \w+)? ?[:=] ?(\d|false)))"
    r"|loss scale already at minimum|Minimum loss scale reached|returned nan values"
    r"|FloatingPointError.*nan|for gradients from .* is non-finite|Tensor had NaN values",
)
UNEXPLAINED = Cause("failed", "failed", "failed", "Read the end of its log.")
LOG_NOT_OPENED = Cause(
    "missing-file",
    "log not opened",
    "could not open its log",
    "Check that the folders of its --output and --error exist on the compute nodes, "
    "and that you can write there.",
)
EXCEPTION = Cause("exception", "exception", "raised an exception", "")
ERROR_MESSAGE = Cause("exception", "error", "stopped with an error", "")

gpu_oom = partial(Cause, "gpu-oom", "GPU OOM", "ran out of GPU memory")
_shared_memory = partial(
    Cause,
    "shared-memory",
    "shared memory full",
    "ran out of shared memory",
    "Use fewer data loader workers, or ask for more memory or a larger /dev/shm.",
)
missing_file = partial(
    Cause,
    "missing-file",
    "file missing",
    "did not find a file",
    "Check the path, and that the compute nodes can see it.",
)
permission = partial(
    Cause,
    "permission",
    "permission denied",
    "lacked the permission for a file",
    "Check the file's owner and mode; a script needs chmod +x.",
)
usage = partial(
    Cause,
    "usage",
    "wrong arguments",
    "gave a program wrong arguments",
    "Correct the command line in the job's script.",
)
environment = partial(Cause, "environment")
_collective = partial(Cause, "collective", part="echo")
_shutdown = partial(Cause, "", "", "", "", part="shutdown")
COMMAND_MISSING = environment(
    "command missing",
    "ran a command that was not found",
    "Load its module or activate its environment in the job's script.",
    r"(?i:command not found)|: \d+: \S+: not found$|execve\(\): .*No such file|bad interpreter"
    r"|env: .*No such file",
    is_minor=True,
)
CRASH = Cause(
    "crash",
    "crash",
    "crashed in native code",
    "PYTHONFAULTHANDLER=1 shows where; suspect a compiled extension.",
    r"(^|: |\d \(?)(Segmentation fault|Illegal instruction|Bus error|Floating point exception)"
    r"|SIGSEGV|(?i:(with|on|by|received|caught) signal:? \(?(4|7|8|11)\b)|Signal: SIG(ILL|BUS|FPE)"
    r"|signal SIG(ILL|BUS|FPE)|stack smashing detected|\*\*\* caught (segfault|bus error)"
    r"|(exitcode ?:|return code =|with code) -(4|7|8|11)\b"
    r"|double free or corruption|(free|malloc|munmap_chunk)\(\): (invalid|corrupted)",
    "symptom",
)
COLLECTIVE_TIMEOUT = _collective(
    "collective timeout",
    "timed out waiting for a rank",
    "A rank hung or fell behind; TORCH_DISTRIBUTED_DEBUG=DETAIL shows which.",
    r"[Ww]atchdog caught collective|Timed out waiting \d+ ?ms for|watchdog got stuck"
    r"|monitoredBarrier|heartbeat timeout",
)

CAUSES = (
    # The scheduler ended the job.
    TIME_LIMIT,
    PREEMPTED,
    NODE_FAILURE,
    CANCELLED,
    OOM_KILL,
    # Errors that only wrap another one, which is printed too.
    _shutdown(
        r"ChildFailedError|ProcessRaisedException|Caught \w+ in (DataLoader worker|replica|pin mem)"
        r"|SignalException|KeyboardInterrupt|SIGTERMException|[Ee]ngine (core|process) .*failed"
        r"|EngineDeadError|WorkerProc initialization failed|RayTaskError"
        r"|CalledProcessError: .*\b(python|torchrun|deepspeed)[\d.]*'.* non-zero exit"
    ),
    # Root causes.
    HARDWARE,
    gpu_oom(
        "Lower max_model_len, raise gpu_memory_utilization, or use more GPUs.",
        r"No available memory for the cache blocks|Free memory on device .* is less than desired"
        r"|larger than the (maximum number of tokens that can be stored in|available) KV cache",
    ),
    gpu_oom(
        "Use a smaller batch, or GPUs with more memory.",
        r"(?i:(CUDA|HIP)\b.{0,40}out of memory)|torch\.(cuda\.)?OutOfMemoryError"
        r"|OOM when allocating"
        r"|CUDA_ERROR_OUT_OF_MEMORY|(CUBLAS|CUDNN|CUSOLVER)_STATUS_ALLOC_FAILED"
        r"|hipErrorOutOfMemory|cuMemAlloc.*(?i:out of memory)|GPUassert: out of memory"
        r"|cudaErrorMemoryAlloc|(?i:RESOURCE.EXHAUSTED: .*(memory|allocate))|ResourceExhaustedError"
        r"|cupy\.cuda\.memory\.OutOfMemoryError",
    ),
    _shared_memory(
        r"(insufficient|out of|unable to allocate|while creating|unable to open) shared memory"
        r"|(/dev/shm|</torch_)\S* .*(No space left|Cannot allocate)|failed to extend /dev/shm"
        r"|No space left on device: '/dev/shm|unable to write to file </torch_"
    ),
    _shared_memory(r"DataLoader worker .* killed by signal: Bus error", "symptom"),
    OOM_KILL._replace(
        pattern=r"\b_?(Array)?MemoryError\b|DefaultCPUAllocator: (can't allocate|not enough)"
        r"|std::bad_alloc|\[Errno 12\]|node running low on memory|java\.lang\.OutOfMemoryError"
    ),
    Cause(
        "disk",
        "disk full",
        "could not write: a disk or a quota is full",
        "Make room, or write elsewhere.",
        r"(?i:disk quota exceeded|no space left on device)|PytorchStreamWriter failed writing"
        r"|enforce fail at inline_container.* unexpected pos",
    ),
    Cause(
        "disk",
        "file system error",
        "met a file system error",
        "Run it again; tell the admins if it happens again.",
        r"Stale (NFS )?file handle|^(?!.*UCX).{0,999}Input/output error|Read-only file system"
        r"|Cannot send after transport endpoint shutdown",
    ),
    Cause(
        "device-assert",
        "device assert",
        "failed an assertion on the GPU",
        "Look for an index or a label out of range; CUDA_LAUNCH_BLOCKING=1 shows where.",
        r"device-side assert|block: \[[\d,]+\], thread: \[[\d,]+\] Assertion|CUDA_ERROR_ASSERT",
    ),
    Cause(
        "crash",
        "kernel fault",
        "crashed in a GPU kernel",
        "CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer shows where.",
        r"illegal (memory access|instruction) was encountered|unspecified launch failure"
        r"|CUDA error: misaligned address|CUDA_ERROR_(ILLEGAL_ADDRESS|LAUNCH_FAILED)"
        r"|Memory access fault by GPU|Illegal address during kernel execution",
    ),
    NAN_LOSS,
    environment(
        "port in use",
        "could not open a port that is in use",
        "Give each job its own port, such as MASTER_PORT=$((20000 + RANDOM % 10000)).",
        r"EADDRINUSE|Address already in use",
    ),
    environment(
        "no usable GPU",
        "found no GPU that it could use",
        "Check that it asks for as many GPUs as it uses, and leaves CUDA_VISIBLE_DEVICES.",
        r"No CUDA GPUs are available|Found no NVIDIA driver|no CUDA-capable device"
        r"|invalid device ord"
        r"|Duplicate GPU detected|busy or unavailable|No supported gpu backend|no GPUs found"
        r"|You requested gpu: .* only has|Error: CUDA unknown error|Unable to initialize backend",
    ),
    environment(
        "version mismatch",
        "found library or driver versions that do not match",
        "Use a build that suits this GPU, its driver and the other libraries.",
        r"no kernel image is available|driver version is insufficient|NVIDIA driver .* too old"
        r"|Driver/library version mismatch|undefined symbol|version `\w+_[\d.]+' not found"
        r"|not compiled with CUDA|unsupported toolchain|CUDAMismatchException|dtype size changed"
        r"|CUDA version .* (mismatches|does not match)|cuDNN version incompatib"
        r"|Loaded runtime CuDNN library|unsupported GNU version|Error building extension"
        r"|DNN library (initialization failed|is not found)|forward compatibility was attempted"
        r"|Error: This file was compiled",
    ),
    environment(
        "library missing",
        "lacked a shared library",
        "Load its module in the job's script, or set LD_LIBRARY_PATH.",
        r"error while loading shared libraries|Error: .*cannot open shared object file",
    ),
    environment(
        "import failed",
        "could not import a Python module",
        "Activate the right environment in the job's script, or install the package.",
        r"\b(ModuleNotFoundError|ImportError|PackageNotFoundError):|python[\d.]*: No module named",
    ),
    environment(
        "module missing",
        "could not load an environment module",
        "`module spider NAME` lists the versions, and what each needs first.",
        r"Lmod has detected the following error|Unable to locate a modulefile",
        is_minor=True,
    ),
    environment(
        "conda not set up",
        "could not activate a conda environment",
        'Check its name, and first run: source "$(conda info --base)/etc/profile.d/conda.sh"',
        r"CondaError|CommandNotFoundError|EnvironmentNameNotFound|EnvironmentLocationNotFound"
        r"|conda: error: .*invalid choice: 'activate'",
        is_minor=True,
    ),
    environment(
        "container failed",
        "could not start its container",
        "Check the image's path and its bind mounts, or pull the image again.",
        r"FATAL: .*(container|image|\.sif)|pyxis: (failed|couldn't|container start failed)",
    ),
    COMMAND_MISSING,
    missing_file(r"FileNotFoundError|\[Errno 2\]|errors_impl\.NotFoundError"),
    missing_file(r": No such file or directory$|mount source .* doesn't exist", is_minor=True),
    permission(r": Permission denied$|^PermissionError\(", is_minor=True),
    usage(
        r"^\S+: error: (unrecognized arguments|the following arguments|argument -)"
        r"|^Could not override '|not used by the HfArgumentParser|not enough slots available"
        r"|^s(run|batch): (error: (Unable to (create (job )?step|allocate)|[Ii]nvalid)|fatal: )",
    ),
    environment(
        "MPI not started",
        "could not start MPI",
        "Use the --mpi that this MPI was built for; srun --mpi=list shows them.",
        r"OPAL ERROR: |(error occurred|Fatal error) in P?MPI_Init",
    ),
    Cause(
        "crash",
        "check failed",
        "failed a check in native code",
        "",
        r"(^|: )F(\d{4})? .*Check failed",
    ),
    # A process died without saying why.
    CRASH,
    Cause(
        "host-oom",
        "killed",
        "got SIGKILL, most likely for want of host memory",
        "Ask for more memory, or use fewer data loader workers.",
        r"failed \(exitcode: -9\)|(return code =|with code) -9\b"
        r"|(with|signal) (<Signals\.)?SIGKILL\b(?<!closing signal SIGKILL)(?<!via signal SIGKILL)"
        r"|by signal: Killed|\d Killed  (?! *nvidia-smi)|^Killed$|exited on signal 9"
        r"|task \d+: Killed",
        "symptom",
    ),
    # What the other ranks report after one has failed.
    _collective(
        "no rendezvous",
        "could not bring its ranks together",
        "Check MASTER_ADDR and MASTER_PORT, and that every rank starts.",
        r"client socket has (timed out|failed)|Rendezvous(Timeout|Connection)Error|DistStoreError"
        r"|Timed out (initializing process group|after \d+ seconds waiting for clients)"
        r"|Socket Timeout|DEADLINE_EXCEEDED",
    ),
    COLLECTIVE_TIMEOUT,
    _collective(
        "ranks lost touch",
        "lost the connection between ranks",
        "A rank died, or the network failed; NCCL_DEBUG=INFO tells more.",
        r"NCCL error|nccl(System|Remote|Internal|UnhandledCuda)Error|NCCL communicator was aborted"
        r"|Dist(Backend|Network)Error:|Connection (closed|reset) by (remote )?peer"
        r"|mca_btl_tcp_frag_\w+: \w+ (error|failed)|ORTE has lost communication"
        r"|NET/IB ?: Got completion|[Cc]oordination service|HorovodInternalError",
    ),
    _shutdown(
        r"srun: error: |Job step aborted|failed \(exitcode: |exits with return code|Killing subproc"
        r"|closing signal|by signal: Terminated|terminated with (exit )?code|ProcessExitedException"
        r"|DataLoader worker .* exited unexpectedly|STEP \S+ ON \S+ CANCELLED|MPI_ABORT was invoked"
        r"|\b(BrokenPipeError|ConnectionResetError)\b|^\s*traceback : "
    ),
    Cause(
        "crash",
        "aborted",
        "aborted in native code",
        "The lines before this one may say why.",
        r"Aborted +\(core dumped\)|\d Aborted  |: Aborted$|Fatal Python error|^\s*what\(\): "
        r"|(?i:(on|by) signal:? 6\b)",
        "echo",
    ),
)


@cache
def _patterns(causes: tuple[Cause, ...]) -> list[tuple[re.Pattern[str], Cause]]:
    return [(bounded(cause.pattern), cause) for cause in causes]


@lru_cache(maxsize=2048)  # a job's ranks, and an array's tasks, print the same errors
def cause_of(text: str, among: tuple[Cause, ...] = CAUSES) -> Cause | None:
    """Returns the first of the causes whose pattern is found in the text."""
    return next((cause for pattern, cause in _patterns(among) if pattern.search(text)), None)
