"""Logs of programs that no pattern names, and healthy logs that only look bad."""

import importlib
import json
import pkgutil
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuview.logs
from gpuview.logs.causes import CAUSES, EXCEPTION
from gpuview.logs.patterns import LONGEST_REPEAT, bounded
from gpuview.logs.refinements import REFINEMENTS, refined
from tests.support.logs import cause, steps, traceback

ABORT = "MPI_ABORT was invoked on rank 1 in communicator MPI_COMM_WORLD\nwith errorcode 1.\n"
CANCELLED = "slurmstepd: error: *** JOB 1 ON gpu01 CANCELLED AT 2026-03-01T12:00:00 ***\n"
TIMEOUT = traceback("RuntimeError: Timed out waiting 45000ms for recv operation", "[rank0]: ")
KEY_ERROR = traceback("KeyError: 'labels'")
EPILOG = "".join(f"Figure {'x' * n}: 3\n" for n in range(20))


def prefixed(prefix):
    return "".join(prefix.format(n) + line for n, line in enumerate(KEY_ERROR.splitlines(True), 8))


FAILURES = {
    "LAMMPS": (f"ERROR on proc 1: Lost atoms (src/thermo.cpp:9)\nLast command: run\n{ABORT}", "exception", "Lost atoms"),
    "GROMACS": ("Fatal error:\nToo many LINCS warnings (1000)\n\nFor more, see the website\n", "exception", "LINCS"),
    "Espresso": (f' Error in routine davcio (10):\n error while writing from file "a.wfc"\n{ABORT}', "disk", "while writing"),
    "Fortran": ("At line 9 of file io.f90\nFortran runtime error: End of file\n\nError termination.\n", "exception", "End of file"),
    "only MPI_Abort": (f"Reading 4 tiles\n{ABORT}", "crash", "MPI_ABORT"),
    "R": ("Error in library(sf) : \n  there is no package called 'sf'\nExecution halted\n" + EPILOG, "environment", "no package"),
    "Julia": ("ERROR: LoadError: MethodError: no method\nStacktrace:\n [1] f()\n   @ Main ~/a.jl:18\n", "exception", "MethodError"),
    "Java": ('Exception in thread "main" java.lang.IllegalStateException: closed\n\tat A.main(A.java:3)\n', "exception", "closed"),
    "a compiler": ("a.c:3:5: error: 'n' undeclared\nmake: *** [all] Error 1\njob.sh: line 9: ./a: No such file or directory\n", "exception", "undeclared"),
    "HIP": ("GPUassert: hipErrorOutOfMemory grid.cu 212\n", "gpu-oom", "hipError"),
    "OpenACC": ("Accelerator Fatal Error: call to cuMemAlloc returned error 2: Out of memory\n", "gpu-oom", "cuMemAlloc"),
    "a container": ("FATAL:   container creation failed: bad superblock\n", "environment", "superblock"),
    "the shell": ("job.sh: line 8: syntax error near unexpected token `('\n", "exception", "syntax error"),
    "the shell, of an abort": ("job.sh: line 9: 2041 Aborted                 ./sim\n", "crash", "Aborted"),
    "a site's epilog": ("job.sh: line 3: sim: command not found\nJob statistics\n" + EPILOG, "environment", "not found"),
    "after a share of the work": ("95% complete\njob.sh: line 2: ./a: Permission denied\n", "permission", "denied"),
    "a script that does not parse": ("CondaError: Run 'conda init'\n" + '  File "a.py", line 2\n    f(,\n      ^\nSyntaxError: invalid syntax\n', "exception", "SyntaxError"),
    "buffered output follows": ("OpenCL error during 'wait': -5\nCreating kernels\n", "exception", "OpenCL"),
    "a usage line": ("Usage: ./sim STEPS\nJob finished\n", "usage", "Usage"),
    "an interruption": (traceback("KeyboardInterrupt"), "cancelled", "KeyboardInterrupt"),
    "sys.exit": ("warmup_steps must be below max_steps\n", "exception", "warmup_steps"),
    "a time on each line": (prefixed("Jan 02 11:00:{:02} "), "exception", "KeyError"),
    "a host on each line": (prefixed("<node7|pid 44> {:3} | "), "exception", "KeyError"),
    "JSON lines": (json.dumps({"level": "error", "message": "died", "exc_info": KEY_ERROR}) + "\n", "exception", "KeyError"),
    "JSON for each line": ("".join(json.dumps({"log": x}) + "\n" for x in KEY_ERROR.splitlines(True)), "exception", "KeyError"),
    "Hydra's footer": (KEY_ERROR.replace("<module>", "run") + "\nSet the environment variable HYDRA_FULL_ERROR=1 for more.\n", "exception", "KeyError"),
    "a buffered bar before the echo": (KEY_ERROR + steps(30, 300) + TIMEOUT, "exception", "KeyError"),
    "a GPU twice": (traceback("DistBackendError: NCCL error in: x.cpp:93") + "Last error:\nDuplicate GPU detected : rank 1\n", "environment", "Duplicate"),
    "a timeout, and then scancel": (TIMEOUT + CANCELLED, "collective", "Timed out"),
}  # fmt: skip


@pytest.mark.parametrize(("text", "kind", "line"), FAILURES.values(), ids=FAILURES)
@pytest.mark.parametrize("state", [None, "FAILED"])
def test_a_failure(text, kind, line, state):
    found = cause(steps(1, 30) + text, state)
    assert found.kind == kind and line in found.log_line


@pytest.mark.parametrize("prefix", ["Jan 02 11:00:{:02} ", "[1,3]<stderr>: ", "{} INFO stderr> "])
def test_a_prefix_does_not_hide_the_place(prefix):
    assert cause(prefixed(prefix)).place == "/w/train.py:41"


@pytest.mark.parametrize(
    "ending",
    [
        "NaN loss count: 0",
        "MeanSquaredError: 0.0123",
        "Error: 3.2e-05",
        "Max relative error in the solution is 1.5e-09",
        "WARNINGs: 1; ERRORs: 0",
        "12 passed, 0 failed",
        "rm: cannot remove '/scratch/x': No such file or directory",
        "Training complete.\ncp: cannot stat 'x.png': No such file or directory",
        "Training complete.\njob.sh: line 12: 4242 Killed                  python monitor.py",
        "ERROR: could not upload the plot\nTraining finished.",
        "ERROR: no cache\n" + EPILOG,
        "job.sh: line 2: module: command not found\nn=10 took 3 s\nn=20 took 9 s\nn=30 took 20 s",
    ],
)
@pytest.mark.parametrize("state", [None, "COMPLETED"])
def test_a_healthy_ending(ending, state):
    assert cause(f"{steps(1, 30)}{ending}\n", state) is None


def test_weak_evidence_is_only_a_warning_after_exit_code_0():
    guessed = cause("ERROR: the mesh is not closed\n", "COMPLETED")
    assert guessed.severity == "warn" and "guess" in guessed.evidence[1]
    assert cause("ERROR: the mesh is not closed\n", "FAILED").severity == "bad"


def test_a_failed_job_shows_its_likeliest_line_as_a_guess():
    found = cause("Reading the mesh\nToo few cells\nsrun: error: gpu01: task 0: Exited with exit code 1\n", "FAILED")  # fmt: skip
    assert (found.kind, found.log_line) == ("failed", "Too few cells")
    assert found.message.startswith("It failed with exit code 1") and "guess" in found.evidence[1]


@pytest.mark.parametrize(
    ("earlier", "last", "kind"),
    [(CANCELLED, KEY_ERROR, "exception"), (CANCELLED, "all is well\n", None), (KEY_ERROR, "all is well\n", None)],
)  # fmt: skip
def test_of_several_runs_in_one_file_only_the_last_counts(earlier, last, kind):
    found = cause(f"Started Mon Mar  2 10:00\n{earlier}Started Tue Mar  3 11:00\n{last}")
    assert (found and found.kind) == kind


def test_a_job_that_finished_after_a_requeue_was_not_preempted():
    assert cause(CANCELLED.replace(" ***\n", " DUE TO JOB REQUEUE ***\n"), "COMPLETED") is None


def test_the_place_is_the_last_frame_of_the_users_own():
    library = (
        '  File "/env/lib/python3.11/site-packages/torch/nn/linear.py", line 134, in forward\n'
    )
    found = cause(KEY_ERROR.replace("KeyError", f"{library}    return f(x)\nKeyError"))
    assert found.place == "/w/train.py:41" and "at /w/train.py:41" in found.evidence
    assert cause(FAILURES["Julia"][0]).place == "~/a.jl:18"


REFINED = {
    "RuntimeError: Error(s) in loading state_dict for Linear:": "state_dict differs",
    "RuntimeError: PytorchStreamReader failed reading zip archive": "corrupt checkpoint",
    "RuntimeError: Expected all tensors to be on the same device": "two devices",
    "RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x32 and 16x4)": "shapes differ",
    "KeyboardInterrupt": "cancelled",
    "application called MPI_Abort(MPI_COMM_WORLD, 1)": "MPI_Abort",
    "Error: device allocation failed": "GPU OOM",
    "Error: cannot allocate vector of size 9 Gb": "out of memory",
    "ERROR: write error on unit 9": "write failed",
    "ArgumentError: Package Flux not found in current path": "package missing",
    "HYDU_create_process: execvp error on file sim": "command missing",
    "ERROR: Cannot open input file in.lj": "file missing",
    "Error: open(out.h5): permission denied, giving up": "permission denied",
    "ERROR: Invalid command line option '-n'": "wrong arguments",
}


def test_each_refinement():
    assert {line: refined(EXCEPTION, line).brief for line in REFINED} == REFINED
    assert {refined(EXCEPTION, line) for line in REFINED} == set(REFINEMENTS)


def test_no_pattern_for_a_line_repeats_without_a_bound():
    """So a match has a longest length, and a search is linear in the line."""
    names = (each.name for each in pkgutil.iter_modules(gpuview.logs.__path__, "gpuview.logs."))
    values = (x for name in names for k, x in vars(importlib.import_module(name)).items() if k != "_TOKEN")  # fmt: skip
    patterns = [
        x.pattern for x in values if isinstance(x, re.Pattern) and isinstance(x.pattern, str)
    ]
    patterns += (bounded(each.pattern).pattern for each in (*CAUSES, *REFINEMENTS))
    outside_classes = (re.sub(r"\\.|\[(\\.|[^\]])+\]", "", each) for each in patterns)
    assert len(patterns) > 80 and not [x for x in outside_classes if re.search(r"[*+]|,\}", x)]


@given(st.sampled_from([r"a+", r"[a+*]*", r".+", r"\w*", r"(?:a|\+)+"]), st.integers(1, 999))
def test_a_bounded_repeat_matches_as_before_up_to_its_bound(pattern, length):
    assert bounded(pattern).match("a" * length).end() == min(length, LONGEST_REPEAT)
