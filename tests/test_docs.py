"""Every example in the manual runs."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from gpuview import config
from gpuview.model.settings import Settings
from tests.support.commands import gpuview

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
TEXT = "\n".join(PAGES.values())
COMMANDS = sorted(
    {
        line
        for block in re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL)
        for line in block.splitlines()
    }
    | set(re.findall(r"\| `(gpuview [^`]+)` \|", TEXT))
)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command(command):
    done = gpuview("--demo", *shlex.split(command, comments=True)[1:])
    assert done.returncode == 0 and done.stdout and "ignored" not in done.stderr


@pytest.mark.parametrize("command", re.findall(r"^[\d*][\d*/ ]+ gpuview (.*)", TEXT, re.MULTILINE))
def test_a_line_for_cron(command):
    """The demo has idle holders and sick GPUs, and no source that fails."""
    done = gpuview("--demo", *shlex.split(command))
    status = 3 if command.startswith(("gpus", "nodes")) else 0
    assert (done.returncode, bool(done.stdout)) == (status, not command.startswith("doctor"))
    assert "ignored" not in done.stderr


@pytest.mark.parametrize(
    "text", re.findall(r"```toml\n(.*?)```", TEXT, re.DOTALL), ids=lambda text: text[:12]
)
def test_a_config_file(text, user_config):
    user_config.write_text(text)
    assert config.load(None, {}) != Settings()


def test_every_setting_is_described_and_every_link_leads_somewhere():
    assert not [key.name for key in fields(Settings) if key.name not in TEXT]
    links = [
        page.parent / link
        for page, text in PAGES.items()
        for link in re.findall(r"\]\(([^)#]+)", text)
    ]
    assert links and not [link for link in links if not link.exists()]
