"""Formats job events for outside the app, as terminal escape sequences."""

from collections.abc import Mapping

SAVE_TITLE, RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


def title_sequence(text: str) -> str:
    return f"\x1b]2;gpuview: {text}\x1b\\"


def notification_sequence(text: str, env: Mapping[str, str]) -> str:
    """Returns the escape sequence for a desktop notification, either OSC 9 or OSC 777.

    Only one is sent, because some terminals know both and would show the text twice.
    """
    knows_only_777 = "VTE_VERSION" in env or env.get("TERM", "").startswith(("rxvt", "foot"))
    body = (
        f"777;notify;gpuview;{text.replace(';', ',')}" if knows_only_777 else f"9;gpuview: {text}"
    )
    sequence = f"\x1b]{body}\x1b\\"
    if "TMUX" in env:
        return "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\"
    return sequence
