"""The committed screenshots hold the look. After a change to it: make screenshots, and look."""

import pytest

from tests.screenshots import FOLDER, SHOTS, draw


@pytest.mark.parametrize("name", SHOTS)
async def test_it_looks_like_its_screenshot(name):
    assert await draw(name) == (FOLDER / f"{name}.svg").read_text()
