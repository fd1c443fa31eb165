"""`make screenshots` draws screenshots/ from the demo, at a fixed clock."""

import asyncio
import os
import re
import time
from pathlib import Path

from gpuview.model.settings import Settings
from tests.support.app import demo, running

FOLDER = Path(__file__).parent.parent / "screenshots"
SMALL, LARGE = (80, 24), (130, 30)
SHOTS = {
    "node": ((146, 33), ""),
    "node-80x24": (SMALL, ""),
    "gpu-details": (SMALL, "j j j j j enter"),
    "cluster": (LARGE, "v"),
    "timeline": (SMALL, "v v j j left left"),
    "wide": ((180, 45), "j j j j"),
    "help": (SMALL, "question_mark"),
    "idle": (SMALL, "v v v"),
    "processes": (SMALL, "2 v"),
    "jobs": (LARGE, "3 end up up up up up up up up up up up up up up up up"),
    "idle-job": ((180, 45), "3 n"),
    "hosts": (SMALL, "4"),
    "usage": (SMALL, "5 v a g t y p e enter"),
    "waste": ((100, 30), "5 v a g u s e r enter s w a s enter"),
    "post-mortem": (SMALL, "5 n i"),
    "where": (SMALL, "3 m j W"),
    "slow": (SMALL, "3 m W t"),
    "job": (SMALL, "3 m j enter"),
    "mine": (SMALL, "3 V j j j"),
    "curves": (SMALL, "3 V j enter"),
    "plan": (SMALL, "3 v c minus G 2 4 enter"),
    "light": (SMALL, "3 j"),
}


async def draw(name):
    size, keys = SHOTS[name]
    async with running(
        demo(Settings(theme="light" if name == "light" else "dark", charset="unicode")), size
    ) as ui:
        await ui.press(*keys.split())
        svg = ui.app.export_screenshot()
    # No font is fetched, and a renderer keeps the blanks at the start of a run of text.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL).replace(
        "Fira Code", "DejaVu Sans Mono, Menlo"
    )
    # At this size the font's cells are the picture's, also for a renderer that does not stretch text.
    svg = svg.replace("font-size: 20px", "font-size: 20.264px")
    return re.sub(r"terminal-\d+", "terminal", svg).replace("<text ", '<text xml:space="preserve" ')


if __name__ == "__main__":
    os.environ["TZ"] = "UTC"
    time.tzset()
    for name in SHOTS:
        (FOLDER / f"{name}.svg").write_text(asyncio.run(draw(name)))
