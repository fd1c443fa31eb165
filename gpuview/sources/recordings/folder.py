"""Where recordings are kept, what they are called, and when they are removed."""

import contextlib
import os
import pwd
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from gpuview.model.recording import EVIDENCE, LOG_TAIL, RecordingName
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.units import DAY, HOUR, MIB, MINUTE
from gpuview.sources.state_files import make_state_folder, state_folder
from gpuview.sources.users import user_name

PRUNE_EVERY_S = HOUR  # or an array's tasks would each look at every file
IN_USE_S = 10 * MINUTE

# The endings of a recording, and of the files beside it.
SAMPLES = ".jsonl"
STACKS = ".stacks.json"
ALL_ENDINGS = SAMPLES, STACKS, EVIDENCE, LOG_TAIL

Files = dict[str, os.stat_result]  # by path

_USUAL_FOLDER = "~/.local/state/gpuview/recordings"
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_NAME = re.compile(r"(\w+)@([\w.-]*)@([\d.]+)@([\w.-]+)@(\d{1,11})(\.[a-z.]+)", re.ASCII)


def folder_of(settings: Settings) -> str:
    """Returns the path of the folder that holds the recordings.

    Raises SourceError if `recordings_dir` names a variable that has no value.
    """
    if not settings.recordings_dir:
        return os.path.join(state_folder(), "recordings")
    variables = {"USER": user_name(os.getuid()), **os.environ}  # cron sets no USER
    return os.path.expanduser(_expanded(settings.recordings_dir, variables))


def _expanded(path: str, variables: Mapping[str, str]) -> str:
    for name in _VARIABLE.findall(path):
        if not variables.get(name):
            raise SourceError(f"recordings_dir names ${name}, which is not set")
    return _VARIABLE.sub(lambda name: variables[name[1]], path)


def folders_of(settings: Settings, users: Collection[str] | None) -> list[str]:
    """Returns the caller's folder of recordings and, for root, those of these users too.

    With None for `users`, they are all that the system lists.
    """
    folders = [folder_of(settings)]
    if os.getuid() == 0:
        accounts = pwd.getpwall() if users is None else filter(None, map(_account, users))
        folders += (_folder_of_user(settings, each) for each in accounts if each.pw_uid)
    return list(dict.fromkeys(folders))


def _account(user: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        return None


def _folder_of_user(settings: Settings, account: pwd.struct_passwd) -> str:
    """Returns the folder that the caller's settings give with this user's name and home."""
    hers = {"USER": account.pw_name, "LOGNAME": account.pw_name, "HOME": account.pw_dir or "/"}
    pattern = re.sub(r"^~(?=/|$)", "$HOME", settings.recordings_dir or _USUAL_FOLDER)
    return _expanded(pattern, {**os.environ, **hers})


def make_folder(settings: Settings) -> str:
    if not settings.recordings_dir:
        make_state_folder()
    os.makedirs(folder := folder_of(settings), 0o700, exist_ok=True)
    return folder


def file_name(name: RecordingName) -> str:
    return "@".join(re.sub(r"[^\w.-]", "_", str(part), flags=re.ASCII) for part in name) + SAMPLES


def create_recording(folder: str, name: RecordingName) -> RecordingName:
    """Creates an empty recording, and returns the name that it got.

    Tasks with different GPUs can start their recorders in the same second. Each then takes the
    latest second before it that no other has taken.
    """
    while True:
        path = os.path.join(folder, file_name(name))
        try:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            return name
        except FileExistsError:
            name = name._replace(started=name.started - 1)


def beside(recording: str, ending: str) -> str:
    return recording.removesuffix(SAMPLES) + ending


def recordings_in(
    folder: str, endings: Collection[str] = (SAMPLES,)
) -> Iterator[tuple[RecordingName, os.DirEntry[str]]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            match = _NAME.fullmatch(entry.name)
            if match and match[6] in endings and entry.is_file(follow_symlinks=False):
                scheduler, cluster, raw_id, node, started, _ = match.groups()
                yield RecordingName(scheduler, cluster, raw_id, node, int(started)), entry


def prune(folder: str, settings: Settings, now: float) -> None:
    """Removes the user's oldest recordings that exceed the limit on age or on total size.

    All the files of a job are removed together.
    """
    stamp = os.path.join(folder, f".pruned-{os.getuid()}")
    if os.path.exists(stamp) and 0 <= now - os.path.getmtime(stamp) < PRUNE_EVERY_S:
        return
    os.close(os.open(stamp, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
    os.utime(stamp)
    bytes_left = settings.recordings_mb * MIB
    for files in sorted(_my_files_by_job(folder), key=_last_written, reverse=True):
        bytes_left -= sum(status.st_size for status in files.values())
        age_s = now - _last_written(files)
        if age_s > IN_USE_S and (bytes_left < 0 or age_s > settings.recordings_days * DAY):
            for path in files:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)


def _my_files_by_job(folder: str) -> Iterable[Files]:
    found: dict[RecordingName, Files] = defaultdict(dict)
    for name, entry in recordings_in(folder, ALL_ENDINGS):
        with contextlib.suppress(FileNotFoundError):  # another recorder may prune too
            if entry.stat().st_uid == os.getuid():
                found[name._replace(node="", started=0)][entry.path] = entry.stat()
    return found.values()


def _last_written(files: Files) -> float:
    return max(status.st_mtime for status in files.values())
