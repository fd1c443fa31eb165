"""Words that tell the cause of an exception or an error message. Elsewhere they prove nothing."""

from functools import partial

from gpuview.logs.causes import (
    CANCELLED,
    COMMAND_MISSING,
    EXCEPTION,
    OOM_KILL,
    cause_of,
    environment,
    gpu_oom,
    missing_file,
    permission,
    usage,
)
from gpuview.model.log_scan import Cause

_exception = partial(Cause, EXCEPTION.kind)

REFINEMENTS = (
    _exception(
        "state_dict differs",
        "loaded weights that do not fit its model",
        "Build the model as it was when the checkpoint was saved, or load the matching checkpoint.",
        r"in loading state_dict|loaded state dict (contains|has)",
    ),
    _exception(
        "corrupt checkpoint",
        "read a checkpoint that is damaged or cut off",
        "Resume from the one before it. Save under another name and then rename, to avoid this.",
        r"PytorchStreamReader failed|UnpicklingError: (invalid load key|pickle data was truncated)"
        r"|EOFError: Ran out of input|Error while deserializing header",
    ),
    _exception(
        "two devices",
        "mixed tensors that are on different devices",
        "Move the inputs and the model to the same device, with .to(device).",
        r"tensors to be on the same device|Input type .* and weight type .*cuda"
        r"|Input type \(torch.cuda.* and weight type \(torch.[A-Z]",
    ),
    _exception(
        "shapes differ",
        "met tensors whose shapes do not match",
        "Print the shapes at that line, and compare them with the layer's sizes.",
        r"shapes cannot be multiplied|must match the size of tensor|is invalid for input of size"
        r"|Sizes of tensors must match|could not be broadcast|[Ii]ncompatible shapes"
        r"|expects each tensor to be equal size|to match target batch_size|cannot reshape array",
    ),
    CANCELLED._replace(what="was interrupted", pattern=r"^KeyboardInterrupt", part="cause"),
    Cause(
        "crash",
        "MPI_Abort",
        "called MPI_Abort, and did not say why",
        "Look in the program's own output files for its reason.",
        r"MPI_ABORT was invoked|called MPI_Abort",
    ),
    gpu_oom(
        "Use a smaller problem, or GPUs with more memory.",
        r"(?i:(cuda|gpu|device|accelerator).*(out of memory|alloc\w* fail|insufficient memory))",
    ),
    OOM_KILL._replace(
        advice="Ask for more memory, or give the program a smaller problem.",
        pattern=r"(?i:out of memory|(not enough|insufficient( virtual)?) memory|OutOfMemory"
        r"|(cannot|could not|failed to|unable to) allocate|allocation would exceed)",
    ),
    Cause(
        "disk",
        "write failed",
        "could not write a file",
        "Check your quota and the free space there.",
        r"(?i:error (while )?writing|write error|failed to write)",
    ),
    environment(
        "package missing",
        "could not load a package",
        "Activate the right environment in the job's script, or install the package.",
        r"no package called|Package \w+ .*not (found|installed)|Can't locate \S+ in @INC"
        r"|NoClassDefFoundError|ClassNotFoundException|package or namespace load failed"
        r"|DistributionNotFound",
    ),
    COMMAND_MISSING._replace(pattern=r"execvp error|unable to (launch|find) the specified"),
    missing_file(
        r"(?i:no such file|(file|directory|folder|path)\b.*(not found|does ?n[o']t exist)"
        r"|(cannot|can't|could ?not|couldn't|unable to|failed to) (open|find|locate)\b"
        r"( \w+){0,3} ?(file|directory|\W?[\w.-]*/)|FileNotFound|error opening"
        r"|non-existent dir|invalid path|cannot open the connection)"
    ),
    permission(r"(?i:permission denied)"),
    usage(
        r"(?i:^\W*usage: |(invalid|unknown|unrecogni[sz]ed|illegal) (command.line )?(option|flag)"
        r"|command.line (argument|option))",
    ),
)


def refined(vague: Cause, text: str) -> Cause:
    """Returns what the words of a known error tell of its cause, or else the vague one."""
    return cause_of(text, REFINEMENTS) or vague
