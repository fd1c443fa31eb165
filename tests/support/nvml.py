import os
from pathlib import Path

STAND_IN = Path(__file__).parent.parent / "lab" / "nvml"


class Scenario:
    def __init__(self, path):
        self.path = Path(path)

    def write(self, base, *lines):
        include = [f"include = {STAND_IN / 'scenarios' / base}.txt"] if base else []
        draft = self.path.with_suffix(".new")
        draft.write_text("\n".join([*include, *lines, ""]))
        os.replace(draft, self.path)
