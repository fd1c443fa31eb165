"""Whole logs: the first failure is told from its echoes, and from what the program outlived."""

import csv
from pathlib import Path

import pytest

from gpuview.logs import scan as scanning
from tests.support.evidence import findings
from tests.support.logs import cause, ended, scan, steps, traceback

FOLDER = Path(__file__).parent.parent / "fixtures/logs"
EXPECTED = [
    (table.parent / row["file"], row["cause"], row["line"])
    for table in sorted(FOLDER.glob("*/expected.tsv"))
    for row in csv.DictReader(
        table.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE
    )
]

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
WATCHDOG = "[rank0]:[E301 10:30:00.1 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE) ran for 600021 milliseconds before timing out.\n"
LAUNCHER = traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 1 ON gpu01 CANCELLED AT 2026-03-01T12:00:00 DUE TO TIME LIMIT ***\n"
)
LOGGED = (
    "ERROR:loader:could not read a sample\n"
    "Traceback (most recent call last):\n"
    '  File "/w/data.py", line 12, in __getitem__\n'
    "    return load(path)\n"
    "FileNotFoundError: [Errno 2] No such file or directory: 'a.jpg'\n"
)


def labelled(text, prefix):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


@pytest.mark.parametrize(
    ("path", "kind", "line"), EXPECTED, ids=[each[0].name for each in EXPECTED]
)
@pytest.mark.parametrize("as_job", [False, True], ids=["file", "job"])
def test_the_fixtures(path, kind, line, as_job):
    state = {"none": "COMPLETED", "time-limit": "TIMEOUT"}.get(kind, "FAILED") if as_job else None
    found = cause(path.read_bytes(), state)
    assert found is None if kind == "none" else (found.kind == kind and line in found.log_line)


def test_every_fixture_is_expected():
    assert {path for path, *_ in EXPECTED} == set(FOLDER.glob("*/*.log"))


@pytest.mark.parametrize(
    ("name", "rank", "node"),
    [
        ("two-nodes-missing-file", 3, "gpu01"),
        ("two-nodes-segfault", 3, "gpu01"),
        ("spawn", 1, None),
    ],
)
def test_the_rank_and_its_node(name, rank, node):
    failure = scan((FOLDER / f"real/{name}.log").read_bytes()).failure
    assert (failure.rank, failure.node) == (rank, node)


SHAPES = {
    "echoes follow": (traceback(OOM, "[rank3]: ") + WATCHDOG + LAUNCHER, "gpu-oom", OOM),
    "an echo comes first": (WATCHDOG + traceback(OOM, "[rank3]: ") + LAUNCHER, "gpu-oom", OOM),
    "srun -l": (labelled(traceback("KeyError: 'lr'"), " 3: ") + labelled(WATCHDOG, " 0: "), "exception", "KeyError"),
    "outlived, then a bug": (LOGGED + steps(30, 60) + traceback("ZeroDivisionError: division by zero"), "exception", "ZeroDivision"),
    "outlived, then a timeout": (LOGGED + steps(30, 60) + WATCHDOG + LAUNCHER, "collective", "Watchdog"),
    "a smaller batch was tried": (f"WARNING {OOM}, retrying\n" + steps(30, 60) + traceback("KeyError: 1"), "exception", "KeyError"),
    "clean-up fails too": (
        traceback(OOM) + "\nDuring handling of the above exception, another exception occurred:\n\n"
        + traceback("AttributeError: 'NoneType' object has no attribute 'close'"),
        "gpu-oom", OOM,
    ),
    "a worker's error is passed on": (
        traceback("OSError: Caught OSError in DataLoader worker process 2.") + "Original "
        + traceback("OSError: [Errno 5] Input/output error: 'a.tar'"),
        "disk", "Errno 5",
    ),
    "DeepSpeed": (
        labelled(traceback(OOM), "gpu02: ")
        + "gpu02: [2026-03-01 10:00:02,114] [INFO] [launch.py:316:sigkill_handler] Killing subprocess 881\n"
        + "gpu02: [2026-03-01 10:00:02,900] [ERROR] [launch.py:322:sigkill_handler] ['python', 'train.py'] exits with return code = 1\n",
        "gpu-oom", OOM,
    ),
    "DeepSpeed loses a rank": (
        "[2026-03-01 10:00:02,114] [INFO] [launch.py:316:sigkill_handler] Killing subprocess 881\n"
        "[2026-03-01 10:00:02,900] [ERROR] [launch.py:322:sigkill_handler] ['python', 'train.py'] exits with return code = -9\n",
        "host-oom", "return code = -9",
    ),
    "Accelerate": (
        traceback("TypeError: forward() got an unexpected keyword argument 'mask'")
        + traceback("subprocess.CalledProcessError: Command '['/env/bin/python3.11', 'train.py']' returned non-zero exit status 1."),
        "exception", "TypeError",
    ),
    "Lightning": (
        traceback("lightning.fabric.utilities.exceptions.MisconfigurationException: `ModelCheckpoint(monitor='acc')` could not find the monitored key")
        + "[rank: 1] Child process with PID 512 terminated with code 1. Forcefully terminating all other processes to avoid zombies\n",
        "exception", "MisconfigurationException",
    ),
    "JAX": (
        "2026-03-01 10:00:00.2: W external/xla/xla/tsl/framework/bfc_allocator.cc:482] Allocator (GPU_0_bfc) ran out of memory trying to allocate 9.00GiB\n"
        "jax.errors.SimplifiedTraceback: For simplicity, JAX has removed its internal frames from the traceback of the following exception.\n\n"
        "The above exception was the direct cause of the following exception:\n\n"
        + traceback("jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9663676416 bytes."),
        "gpu-oom", "RESOURCE_EXHAUSTED",
    ),
    "TensorFlow": (
        traceback("tensorflow.python.framework.errors_impl.ResourceExhaustedError: Graph execution error:")
        + "\nDetected at node 'model/conv/Relu' defined at (most recent call last):\n"
        + '    File "/w/train.py", line 9, in <module>\n      model.fit(data)\n'
        + "OOM when allocating tensor with shape[64,512,128,128] and type float\n",
        "gpu-oom", "ResourceExhaustedError",
    ),
    "vLLM": (
        "ERROR 03-01 10:00:00 [core.py:396] EngineCore failed to start.\n"
        + labelled(traceback("ValueError: No available memory for the cache blocks."), "ERROR 03-01 10:00:00 [core.py:396] ")
        + traceback("RuntimeError: Engine core initialization failed. See root cause above."),
        "gpu-oom", "No available memory",
    ),
    "conda comes before the import": (
        "CondaError: Run 'conda init' before 'conda activate'\n" + traceback("ModuleNotFoundError: No module named 'torch'"),
        "environment", "CondaError",
    ),
    "C++": (
        "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\n"
        "/w/job.sh: line 4: 991 Aborted                 (core dumped) ./sim\n",
        "host-oom", "bad_alloc",
    ),
    "rich": (
        "╭──────────── Traceback (most recent call last) ────────────╮\n│ /w/train.py:9 in <module>   │\n"
        "╰───────────────────────────────────────────────────────────╯\nKeyError: 'lr'\n",
        "exception", "KeyError",
    ),
    "only an exit code": ("srun: error: gpu02: task 1: Exited with exit code 1\n", "failed", None),
    "Trainer hides a NaN": ("".join(f"{{'loss': 0.0, 'grad_norm': nan, 'epoch': 0.{n}}}\n" for n in range(4)), "nan-loss", "nan"),
    "an assertion with no words": (traceback("AssertionError") + LAUNCHER, "exception", "AssertionError"),
    "no words, and a colon": (traceback("MemoryError: ") + LAUNCHER, "host-oom", "MemoryError"),
    "a site's summary follows": (traceback(OOM) + "".join(f"report line {'x' * n}\n" for n in range(40)), "gpu-oom", OOM),
    "colours": (traceback("\x1b[1;35mKeyError\x1b[0m: \x1b[35m'lr'\x1b[0m"), "exception", "KeyError: 'lr'"),
    "an open bar": ("\r 45%|████▌     | 45/100 [00:09<00:11,  4.9it/s]" + traceback(OOM), "gpu-oom", OOM),
}  # fmt: skip


@pytest.mark.parametrize(("text", "kind", "line"), SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("state", [None, "FAILED"])
def test_shapes(text, kind, line, state):
    found = cause(steps(1, 30) + text, state)
    assert found.kind == kind and (not line or line in found.log_line)


@pytest.mark.parametrize(
    ("state", "text", "kind"),
    [
        ("TIMEOUT", "W bfc_allocator.cc:296] Allocator ran out of memory trying to allocate 2GiB\n" + TIME_LIMIT, "time-limit"),
        ("TIMEOUT", TIME_LIMIT + traceback("RuntimeError: DataLoader worker (pid 5) is killed by signal: Terminated.") + WATCHDOG, "time-limit"),
        ("TIMEOUT", LOGGED + steps(30, 60), "time-limit"),
        ("TIMEOUT", traceback(OOM, "[rank1]: ") + TIME_LIMIT, "gpu-oom"),
        ("COMPLETED", traceback(OOM) + "done\n", "gpu-oom"),
        ("COMPLETED", LOGGED + steps(30, 60), None),
        ("COMPLETED", LOGGED.partition("\n")[2] + "Finished.\n", None),
        ("COMPLETED", "step 30/1000 loss nan\nstep 31/1000 loss nan\nstep 32/1000 loss nan\n", "nan-loss"),
        ("COMPLETED", "step 30/1000 loss nan\n" + steps(31, 60), None),
        ("COMPLETED", "Exception ignored in: <function Pool.__del__>\n" + traceback("OSError: [Errno 9] Bad file descriptor"), None),
        ("COMPLETED", traceback(OOM, "[rank1]: ") + LAUNCHER + "restarting\n" + steps(1, 1001), None),
        ("FAILED", LOGGED + steps(30, 60), "failed"),
        ("OUT_OF_MEMORY", WATCHDOG + LAUNCHER, "host-oom"),
        ("NODE_FAIL", WATCHDOG + LAUNCHER, "node-failure"),
        ("CANCELLED", traceback("KeyboardInterrupt"), "cancelled"),
        ("PREEMPTED", WATCHDOG, "preempted"),
    ],
    ids=lambda value: str(value)[:24],
)  # fmt: skip
def test_the_scheduler_is_weighed_with_the_log(state, text, kind):
    found = cause(steps(1, 30) + text, state)
    assert (found and found.kind) == kind


EARLY = traceback("ConnectionError: the tracker does not answer")
CAUGHT = EARLY.replace("<module>", "report")
EXIT = "srun: error: gpu01: task 0: Exited with exit code 1\n"


def work(lines):
    return "".join(f"Folded protein {n}\n" for n in range(lines))


STAMPED = "".join(f"2026-03-01 10:{n:02}:00 Folded protein {n}\n" for n in range(20))
EARLY_ERRORS = {
    "then another": (EARLY + work(100) + traceback(OOM), "gpu-oom"),
    "far from the end": (EARLY + work(30_000) + traceback(OOM), "gpu-oom"),
    "caught, then another": (CAUGHT + work(15) + traceback(OOM), "gpu-oom"),
    "then a plain error": (EARLY + work(100) + "ERROR: cannot open file a.pdb\n", "missing-file"),
    "then a crash": (EARLY + work(100) + "Segmentation fault\n", "crash"),
    "then nothing": (EARLY + work(100), "failed"),
    "then few lines in a long time": (EARLY + STAMPED, "failed"),
    "then another step fails": (EARLY + EXIT + work(100) + EXIT, "failed"),
    "then another step, with progress": (EARLY + EXIT + steps(1, 900) + EXIT, "failed"),
    "then progress and a slip": (EARLY + steps(1, 900) + "cp: a: Permission denied\n", "permission"),
    "then the time limit": (EARLY + work(100) + TIME_LIMIT, "time-limit"),
    "not survived: a few lines": (EARLY + work(30) + traceback(OOM), "exception"),
    "not survived: a long message": (EARLY + "\tsize differs for a layer\n" * 500, "exception"),
    "not survived: each rank prints it": (CAUGHT * 40 + traceback(OOM), "exception"),
    "not survived: the others miss it": (EARLY + work(100) + WATCHDOG, "exception"),
    "not survived: a rank": (labelled(EARLY, "[rank1]: ") + work(100), "exception"),
    "not survived: late output": (EARLY + EXIT + steps(1, 200) + EXIT, "exception"),
}  # fmt: skip


@pytest.mark.parametrize(("text", "kind"), EARLY_ERRORS.values(), ids=EARLY_ERRORS)
def test_an_early_error_is_blamed_unless_the_script_survived_it(text, kind):
    found = cause(text, "TIMEOUT" if kind == "time-limit" else "FAILED")
    assert found.kind == kind
    assert ("tracker" in (found.log_line or "")) == (kind == "exception")
    if kind in ("failed", "time-limit"):
        assert found.evidence[-1].startswith("it went on after an earlier error: ConnectionError")


@pytest.mark.parametrize(
    ("state", "stderr", "stderr_age_s", "stdout_age_s", "kind"),
    [
        ("FAILED", EARLY, 3600, 0, "failed"),
        ("FAILED", EARLY, 5, 0, "exception"),
        ("TIMEOUT", EARLY + TIME_LIMIT, 0, 5, "time-limit"),
        ("TIMEOUT", EARLY + TIME_LIMIT, 0, 3600, "exception"),
    ],
    ids=["went on", "died", "went on to its limit", "waited for its limit"],
)
def test_an_error_in_one_stream_is_weighed_with_the_progress_in_the_other(
    state, stderr, stderr_age_s, stdout_age_s, kind
):
    logs = [
        scan(steps(1, 900), stdout_age_s, has_failed=True),
        scan(stderr, stderr_age_s, "stderr", has_failed=True),
    ]
    assert findings(ended(state), logs)[0].kind == kind


def test_a_cause_in_one_stream_comes_before_an_echo_in_the_other():
    for texts in ((traceback(OOM), WATCHDOG + LAUNCHER), (WATCHDOG + LAUNCHER, traceback(OOM))):
        logs = [
            scan(text, stream=name, has_failed=True)
            for text, name in zip(texts, ("stdout", "stderr"), strict=True)
        ]
        assert findings(ended(), logs)[0].log_line == OOM


@pytest.mark.parametrize(
    "noise",
    [
        "gpu01:77:91 [0] NCCL INFO Channel {0} : 0[0] -> 1[1] via P2P\n",
        "step {0}/900000 loss 0.5\n",
        WATCHDOG,
    ],
    ids=["chatter", "other ranks go on", "echoes"],
)
def test_a_cause_far_from_the_end(noise):
    far = "".join(map(noise.format, range(40_000)))
    log = scan(
        steps(1, 30) + traceback(OOM, "[rank3]: ") + far + WATCHDOG + LAUNCHER, has_failed=True
    )
    assert (log.failure.line, log.failure.rank, len(log.failure.traceback)) == (
        f"[rank3]: {OOM}",
        3,
        5,
    )


@pytest.mark.parametrize(
    "after", range(scanning.SHORT_BLOCK_BYTES - 260, scanning.SHORT_BLOCK_BYTES + 20, 20)
)
def test_a_traceback_across_two_blocks_is_whole(after):
    filler = ("frame #" + "x" * 56 + "\n") * (after // 64) + "y" * (after % 64)
    failure = scan(steps(1, 30) + traceback("KeyError: 1") + filler, has_failed=True).failure
    assert (failure.line, len(failure.traceback)) == ("KeyError: 1", 5)


def test_past_the_limit_it_says_how_much_is_unread(monkeypatch):
    monkeypatch.setattr(scanning, "SEARCHED_BYTES", 500_000)
    text = traceback(OOM) + "noise\n" * 200_000
    log = scan(text, has_failed=True)
    assert log.failure.is_guess and log.unread_bytes == len(text) - 500_000


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data.rstrip(),
        lambda data: b"\0" * 600_000 + data,
        lambda data: b"caf\xe9 \xff\xfe\n" + data,
        lambda data: b"x" * 3_000_000 + b"\n" + data,
    ],
    ids=["CRLF", "a mark, and no last newline", "zeros", "not UTF-8", "a huge line"],
)
def test_a_log_as_it_is_really_saved(change):
    assert cause(change(traceback(OOM).encode())).log_line == OOM
