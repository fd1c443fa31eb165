"""Files that gpuview writes."""

import os


def state_folder() -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "gpuview")


def save(path: str, text: str, overwrite: bool) -> str:
    """Raises FileExistsError unless told to overwrite. An old file goes only at the end."""
    path = os.path.abspath(os.path.expanduser(path))
    draft = f"{path}.{os.getpid()}.part" if overwrite else path
    with open(draft, "x", encoding="utf-8", newline="") as file:
        try:
            file.write(text)
            file.flush()
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)
            raise
    return path
