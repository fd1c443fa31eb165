"""Xids: the errors that NVIDIA's driver reports about a GPU, and what they mean."""

from typing import Literal, NamedTuple

Blame = Literal["program", "hardware", "driver", "unclear", "neither"]


class XidMeaning(NamedTuple):
    text: str
    blame: Blame
    needs_reset: bool = False


# The remedies follow NVIDIA's catalogue. `blame` is the usual culprit, not a certain one.
_MEANINGS = {
    13: XidMeaning("a kernel faulted", "program"),
    31: XidMeaning("a kernel used a bad address", "program"),
    32: XidMeaning("a corrupt command stream", "unclear"),
    43: XidMeaning("work was stopped after a fault", "program"),
    45: XidMeaning("cleanup after a kill or another Xid", "neither"),
    46: XidMeaning("it stopped processing", "hardware", needs_reset=True),
    48: XidMeaning("an uncorrectable memory error", "hardware", needs_reset=True),
    62: XidMeaning("its microcontroller halted", "hardware", needs_reset=True),
    63: XidMeaning("a memory row was marked for remapping", "neither"),
    64: XidMeaning("a memory row remap failed", "hardware", needs_reset=True),
    74: XidMeaning("an NVLink fault", "hardware"),
    79: XidMeaning("it fell off the bus", "hardware", needs_reset=True),
    92: XidMeaning("many corrected memory errors", "hardware"),
    94: XidMeaning("a memory error that hit one program", "hardware"),
    95: XidMeaning("a memory error that spread", "hardware", needs_reset=True),
    109: XidMeaning("a context switch stalled", "unclear", needs_reset=True),
    110: XidMeaning("a security fault", "hardware", needs_reset=True),
    119: XidMeaning("its firmware stopped answering", "driver", needs_reset=True),
    120: XidMeaning("its firmware failed", "driver", needs_reset=True),
    136: XidMeaning("an NVLink failed to train", "hardware", needs_reset=True),
    140: XidMeaning("an unrecovered memory error", "hardware", needs_reset=True),
    143: XidMeaning("it failed to start", "hardware", needs_reset=True),
    **dict.fromkeys(range(144, 151), XidMeaning("an NVLink fault", "hardware")),
    154: XidMeaning("the driver's recovery action changed", "neither"),
    155: XidMeaning("an NVLink went down", "hardware", needs_reset=True),
    156: XidMeaning("a part of it was retired", "hardware", needs_reset=True),
    158: XidMeaning("a fatal timeout", "hardware", needs_reset=True),
}
_UNLISTED = XidMeaning("an error that NVIDIA's Xid catalogue explains", "unclear")
_BLAME_IN_WORDS = {
    "program": "; this points to the program",
    "hardware": "; this points to the hardware",
    "driver": "; this points to the driver",
    "unclear": "; the cause may be the program or the hardware",
    "neither": "",
}


class Xid(NamedTuple):
    time: float  # when it was noticed; the driver gives none
    code: int

    @property
    def meaning(self) -> XidMeaning:
        return meaning_of(self.code)


def meaning_of(code: int) -> XidMeaning:
    return _MEANINGS.get(code, _UNLISTED)


def xid_in_words(code: int) -> str:
    meaning = meaning_of(code)
    return f"Xid {code}: {meaning.text}{_BLAME_IN_WORDS[meaning.blame]}"
