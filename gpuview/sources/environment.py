"""Keeps the user's variables for the programs that gpuview starts, while the app runs on others."""

import os
from collections.abc import Mapping

_before_the_app: dict[str, str] = {}


def users_variables() -> Mapping[str, str]:
    return _before_the_app or os.environ


def prepare_for_the_app() -> None:
    """Changes the variables that Textual reads. Call it once, before Textual is imported."""
    _before_the_app.update(os.environ)
    os.environ.setdefault("TEXTUAL_FPS", "240")  # at 60, a key waits up to 17 ms to be drawn
    for name in ("COLUMNS", "LINES"):  # Textual would trust these over the terminal's own size
        os.environ.pop(name, None)
