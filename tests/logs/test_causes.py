"""Each entry of the table of causes, by lines in the shapes that their programs print."""

import pytest

from gpuview.logs.causes import CAUSES, KEYWORDS, cause_of
from tests.support.logs import cause, steps

EXAMPLES = {
    "time-limit": ["slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***"],
    "preempted": ["slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 DUE TO PREEMPTION ***"],
    "node-failure": ["srun: error: Node failure on gpu04"],
    "cancelled": ["slurmstepd: error: *** JOB 7 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 ***"],
    "host-oom": [
        "slurmstepd: error: Detected 2 oom-kill event(s) in StepId=7.0 cgroup.",
        "numpy.core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB for an array",
        "/var/spool/slurmd/job00007/slurm_script: line 9: 48211 Killed                  python train.py",
        "RuntimeError: DataLoader worker (pid 4410) is killed by signal: Killed.",
    ],
    "hardware": [
        "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution",
        "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error",
    ],
    "gpu-oom": [
        "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`.",
        "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4294967296 bytes.",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 20.00 MiB",
    ],
    "shared-memory": [
        "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).",
        "RuntimeError: DataLoader worker (pid 77) is killed by signal: Bus error.",
    ],
    "disk": [
        "OSError: [Errno 28] No space left on device: 'ckpt/9.pt'",
        "OSError: [Errno 116] Stale file handle",
    ],
    "device-assert": ["RuntimeError: CUDA error: device-side assert triggered"],
    "crash": [
        "2026-03-01 10:00:00.1: F tensorflow/core/util/gpu_launch_config.h:129] Check failed: count > 0",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "srun: error: gpu02: task 1: Segmentation fault (core dumped)",
        "/w/job.sh: line 4: 991 Aborted                 (core dumped) ./sim",
    ],
    "nan-loss": [
        "ValueError: NaN loss at iteration 4410",
        "RuntimeError: Function 'LogSoftmaxBackward0' returned nan values in its 0th output.",
    ],
    "environment": [
        "[gpu01:4410] OPAL ERROR: Unreachable in file pmix3x_client.c at line 112",
        "FATAL:   could not open image /w/a.sif: not a SIF file",
        "OSError: [Errno 98] Address already in use",
        "RuntimeError: No CUDA GPUs are available",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "ImportError: /lib64/libstdc++.so.6: version `GLIBCXX_3.4.29' not found (required by _C.so)",
        "./sim: error while loading shared libraries: libcudart.so.12: cannot open shared object file",
        "ModuleNotFoundError: No module named 'flash_attn'",
        "ERROR: Unable to locate a modulefile for 'cuda/9.9'",
        "CondaError: Run 'conda init' before 'conda activate'",
        "/var/spool/slurmd/job00007/slurm_script: line 6: torchrun: command not found",
    ],
    "missing-file": [
        "python: can't open file '/w/trian.py': [Errno 2] No such file or directory",
        "/w/job.sh: line 3: cd: /scratch/gone: No such file or directory",
    ],
    "permission": ["/w/job.sh: line 5: ./run.sh: Permission denied"],
    "usage": ["train.py: error: unrecognized arguments: --local-rank=0"],
    "collective": [
        "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 1/2 clients joined.",
        "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for send operation",
        "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error",
    ],
    "": [
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:",
        "srun: error: gpu02: task 1: Exited with exit code 1",
    ],
}  # fmt: skip
LINES = [(kind, line) for kind, lines in EXAMPLES.items() for line in lines]


@pytest.mark.parametrize(("kind", "line"), LINES)
def test_a_line_shows_its_cause(kind, line):
    assert cause_of(line).kind == kind
    assert any(word in line.lower() for word in KEYWORDS)
    found = cause(steps(1, 30) + line + "\n", "FAILED")
    assert (found.kind, found.log_line) == ((kind, line) if kind else ("failed", None))


def test_every_entry_has_an_example():
    assert set(CAUSES) == {cause_of(line) for _, line in LINES}


@pytest.mark.parametrize(
    "line",
    [
        "val error rate 0.031, top-5 error 0.004",
        "Test: 0 failed, 12 passed",
        "2026-03-01 10:00:00.1: E external/local_xla/xla/stream_executor/cuda/cuda_dnn.cc:9261] Unable to register cuDNN factory",
        "2026-03-01 10:00:00.1: W tensorflow/tsl/framework/bfc_allocator.cc:296] Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.1GiB",
        "2026-03-01 10:00:00.1: W tensorflow/stream_executor/dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open shared object file: No such file or directory",
        "[rank0]:[W301 10:00:00.1 ProcessGroupNCCL.cpp:1250] Warning: WARNING: process group has NOT been destroyed before we destruct ProcessGroupNCCL.",
        "gpu01:77:91 [0] misc/ibvwrap.cc:94 NCCL WARN Call to ibv_open_device failed",
        "WARNING: CUDA out of memory, retrying with batch size 16",
        "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 65536, reducing to 32768",
        "df: /home/ada/.triton/autotune: No such file or directory",
        "{'ddp_timeout': 1800, 'logging_nan_inf_filter': True, 'skip_memory_metrics': True}",
        'retry_on: [OutOfMemoryError, "CUDA out of memory"]',
        "│   86 │   except torch.cuda.OutOfMemoryError:   │",
        "Question: what does 'Segmentation fault' mean?",
    ],
)  # fmt: skip
@pytest.mark.parametrize("state", [None, "COMPLETED"])
def test_a_healthy_log_has_no_cause(line, state):
    assert cause(steps(1, 30) + line + "\nTraining finished.\n", state) is None
