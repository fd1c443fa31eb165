import os
import shutil
from pathlib import Path

STAND_IN = Path(__file__).parent.parent / "lab" / "nvml"


class Scenario:
    def __init__(self, path):
        self.path = Path(path)
        # The lab's users may have no right to read the checkout.
        self._bases = self.path.with_suffix(".bases")
        shutil.copytree(STAND_IN / "scenarios", self._bases, dirs_exist_ok=True)

    def write(self, base, *lines):
        include = [f"include = {self._bases / base}.txt"] if base else []
        draft = self.path.with_suffix(".new")
        draft.write_text("\n".join([*include, *lines, ""]))
        os.replace(draft, self.path)
