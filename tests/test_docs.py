"""Every example in the manual runs, and its lists and limits are those of the code."""

import ast
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from pkgutil import resolve_name

import pytest

from gpuview import config
from gpuview.analysis.news import Event
from gpuview.logs.causes import CAUSES
from gpuview.model.finding import Finding
from gpuview.model.settings import Settings
from gpuview.model.units import KIB, MIB
from gpuview.reports.commands import REPORTS
from gpuview.sources.log_places import FILE as LOG_PATHS
from gpuview.sources.log_places import remember
from gpuview.sources.state_files import make_state_folder
from gpuview.views.events import as_json
from tests.support.commands import GPUVIEW, gpuview
from tests.support.states import NOW, job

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
    status = 3 if command.startswith(("gpus", "idle", "nodes")) else 0
    assert (done.returncode, bool(done.stdout)) == (status, not command.startswith("doctor"))
    assert "ignored" not in done.stderr


@pytest.mark.parametrize(
    "text", re.findall(r"```toml\n(.*?)```", TEXT, re.DOTALL), ids=lambda text: text[:12]
)
def test_a_config_file(text, user_config):
    user_config.write_text(text)
    assert config.load(None, {}) != Settings()


@pytest.mark.skipif(not shutil.which("modulecmd"), reason="needs Environment Modules")
def test_the_modulefile(tmp_path):
    text = re.search(r"```tcl\n(.*?)```", page("site.md"), re.DOTALL)[1]
    (tmp_path / "gpuview").write_text(text.replace("/apps/gpuview", str(tmp_path)))
    (tmp_path / "site.toml").write_text("idle_after_s = 77")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/gpuview").symlink_to(GPUVIEW)
    env = {"PATH": "/usr/bin:/bin", "MODULEPATH": str(tmp_path), "HOME": str(tmp_path)}
    script = 'eval "$(modulecmd sh load gpuview)" && gpuview config'
    assert "\nidle_after_s = 77" in subprocess.check_output(script, shell=True, env=env, text=True)


def test_every_setting_is_described_and_every_link_leads_somewhere():
    assert not [key for key in Settings._fields if key not in TEXT]
    links = [
        page.parent / link
        for page, text in PAGES.items()
        for link in re.findall(r"\]\(([^)#]+)", text)
    ]
    assert links and not [link for link in links if not link.exists()]


def page(name):
    return PAGES[ROOT / "docs" / name]


def test_every_link_to_a_heading_finds_it():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", PAGES[path.resolve()], re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    assert not [
        (path.name, name, anchor)
        for path, text in PAGES.items()
        for name, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)\)", text)
        if anchor not in anchors(path.parent / name if name else path)
    ]


def test_every_report_and_every_kind_of_finding_has_a_row():
    assert not [name for name in REPORTS if not re.search(rf"\n\| \[?`{name}`", page("reports.md"))]
    calls = (
        node
        for package in ("analysis", "schedulers")
        for path in ROOT.glob(f"gpuview/{package}/**/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("Finding", "waits")
    )
    kinds = {getattr(call.args[0], "value", None) for call in calls if call.args}
    kinds = {kind for kind in kinds if isinstance(kind, str)} | {each.kind for each in CAUSES}
    first_cells = "".join(re.findall(r"^\|[^|]*", page("why.md") + page("admin.md"), re.MULTILINE))
    assert {"hung", "never", "mig"} < kinds
    assert not [kind for kind in kinds if kind and f"`{kind}`" not in first_cells]


LIMITS = {
    "sources.command:TIMEOUT_S": ("| A command | {:,} s", 1),
    "sources.command:MAX_OUTPUT_BYTES": (" s, {:,} MB, ", MIB),
    "sources.children:MAX_LINE_BYTES": ("{:,} MB a line", MIB),
    "sources.slurm.history:TIMEOUT_S": ("A history has {:,} s", 1),
    "sources.notify:TIMEOUT_S": ("`notify_command` | {:,} s", 1),
    "sources.telemetry.smi:MOST_LINES": ("loop | {:,} lines", 1),
    "sources.telemetry.http_api:MAX_REPLY_BYTES": ("Prometheus | {:,} MB", MIB),
    "model.hostlist:MAX_HOSTS": ("{:,} hosts", 1),
    "schedulers.slurm.options:LARGEST_COUNT": ("in a plan | {:,} |", 1),
    "tables.filter_parser:MAX_LENGTH": ("{:,} characters", 1),
    "logs.scan:SEARCHED_BYTES": ("Its last {:,} MB", MIB),
    "logs.lines:LONGEST_LINE": ("and {:,} kB of a line", KIB),
    "views.jobs.requests:MOST_LOGS": ("{:,} runs for one question", 1),
    "views.jobs.requests:MOST_WHOLE_RUNS": ("whole run | {:,} runs", 1),
    "sources.slurm.plan_requests:SCRIPT_BYTES_READ": ("{:,} MB is planned", MIB),
    "sources.slurm.scripts:MOST_LINES": ("{:,} lines are shown", 1),
    "sources.recordings.reader:LONGEST_LINE": ("Lines of up to {:,} kB", KIB),
    "config:MAX_FILE_BYTES": ("A settings file | {:,} MB", MIB),
    "sources.state_files:MAX_FILE_BYTES": ("`notified.json` | {:,} MB", MIB),
    "stored:MAX_BYTES": ("Saved evidence | {:,} MB", MIB),
    "sources.stacks.files:MAX_BYTES": ("A file of kept stacks | {:,} MB", MIB),
    "sources.stacks.reader:MOST_LINES": ("{:,} lines from `srun`", 1),
    "sources.stacks.look:MOST_PROCESSES": ("{:,} processes and", 1),
    "sources.stacks.source_lines:MAX_FILE_BYTES": ("source files of up to {:,} MB", MIB),
    "stacks.summary:MOST_FRAMES": ("{:,} frames of each", 1),
    "curves.series:MOST_CURVES": ("{:,} curves, each", 1),
    "curves.in_loggers:LONGEST_RECORD": ("Records of up to {:,} kB", KIB),
    "sources.curves.loggers:HEAD_BYTES": ("the first {:,} kB", KIB),
    "views.runs.named_runs:MOST_RUNS": ("`metrics` | {:,} runs", 1),
    "views.runs.compare:MOST_COMPARED": ("`compare` | {:,} runs", 1),
    "views.runs.mine:MOST_LOGS": ("{:,} logs in `mine`", 1),
    "sources.log_places:MOST_KEPT": ("{:,} are kept", 1),
}


def test_the_limits_are_those_of_the_code():
    said = (
        text.format(resolve_name(f"gpuview.{name}") // unit)
        for name, (text, unit) in LIMITS.items()
    )
    assert not [text for text in said if text not in page("files.md")]


def test_the_remembered_log_paths_are_read():
    make_state_folder()
    Path(LOG_PATHS.path).write_text(re.search(r"```json\n(.*)", page("files.md"))[1])
    (place,) = remember(frozenset()).rows
    assert (place.key.id, place.workdir, place.stdout) == ("4821", "/home/alice", "logs/%j.out")


def test_a_notification_has_the_keys_that_are_shown():
    shown = re.search(r'{"schema": 1, "event".*?"finding": ', page("plan.md"), re.DOTALL)[0]
    told = as_json(Event("ended", job(1), Finding("ended", "info", "", "")), NOW)
    assert list(json.loads(shown + "0}")) == list(json.loads(told))


@pytest.mark.parametrize(("job_id", "status"), [("39900_0", 0), ("39900_12", 3)])
def test_the_line_that_waits(job_id, status):
    (command,) = re.findall(r"^    gpuview (wait) \d+ && ", page("plan.md"), re.MULTILINE)
    assert gpuview("--demo", command, job_id).returncode == status
