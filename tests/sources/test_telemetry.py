import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuview import config
from gpuview.model.gpu import NOBODY, OFFLINE, Holder
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.sources import children
from gpuview.sources.telemetry import http_api, links, wire
from gpuview.sources.telemetry.gpudash import read_gpudash
from gpuview.sources.telemetry.http_api import Api
from gpuview.sources.telemetry.prometheus import Prometheus
from gpuview.sources.telemetry.ssh import Ssh
from tests.benchmarks.moving_prometheus import moving_prometheus
from tests.support.commands import GPUVIEW, eventually, rows
from tests.support.prometheus import free_port

EMPTY = b'{"status": "success", "data": {"result": []}, "warnings": ["partial [data]"]}'


@contextmanager
def server(status=200, body=EMPTY, hangs=False):
    requests, over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.path, self.headers["Authorization"]))
            self.rfile.read(int(self.headers["Content-Length"]))
            if hangs:
                over.wait()
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.handle_error = lambda *_: None
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{httpd.server_port}", requests
        finally:
            over.set()
            httpd.shutdown()


@pytest.mark.parametrize(
    ("answer", "error_line"),
    [
        ({"status": 401}, "refused us"),
        ({"body": b"<html>Sign in</html>"}, "not its API"),
        ({"body": EMPTY[:30]}, "not its API"),
        ({"status": 302, "body": b""}, "redirect"),
        (
            {"status": 422, "body": b'{"status": "error", "error": "bad token s3cret"}'},
            "says: bad token …",
        ),
        ({"body": b'{"status": "success", "data": {"result": [7]}}'}, "could not be understood"),
        ({"body": b" " * 3000}, "sent more than"),
        ({"hangs": True}, "no answer in 0.3 s"),
        ({}, "no recent series"),
    ],
)
def test_a_server_that_fails(answer, error_line, monkeypatch):
    monkeypatch.setenv("GPUVIEW_PROMETHEUS_TOKEN", "s3cret")
    monkeypatch.setattr(http_api, "MAX_REPLY_BYTES", 2000)
    timeout = 0.3 if "hangs" in answer else 30
    with server(**answer) as (url, requests):
        with pytest.raises(SourceError, match=error_line):
            Prometheus(Settings(prometheus=url, prometheus_timeout_s=timeout)).read()
        count = 1 if answer else 2  # only a good reply is followed by the search for other series
        assert eventually(lambda: requests) == [("/api/v1/query", "Bearer s3cret")] * count


def test_a_whole_poll_of_a_stand_in_server(tmp_path):
    with moving_prometheus(tmp_path, nodes=2) as stand_in:
        found = Prometheus(Settings(prometheus=stand_in.url)).read()
    assert [report.node for report in found.rows] == ["n0000", "n0001"]
    first, *_, last = found.rows[0].reading.gpus
    assert (first.util_pct, first.power_w, first.holders) == (20, 250, (Holder("1000000"),))
    assert (last.util_pct, last.holders) == (0, ()) and len(last.trace.samples) in (30, 31)


def test_a_server_that_is_down_and_a_password_that_is_never_shown():
    with pytest.raises(SourceError, match="Connection refused") as caught:
        Prometheus(Settings(prometheus=f"http://ann:s3cret@127.0.0.1:{free_port()}")).read()
    assert "s3cret" not in str(caught.value)


def test_a_prefix_a_token_file_warnings_and_no_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    with server() as (url, requests):
        api = Api(Settings(prometheus=f"{url}/prom/", prometheus_token_file="~/token"))
        list(api.instant("up", 0))
    assert (requests, api.warnings) == (
        [("/prom/api/v1/query", "Bearer s3cret")],
        ["Prometheus warns: partial [data]"],
    )


def test_credentials_do_not_follow_to_another_server():
    config.SITE_FILE.write_text('prometheus = "https://a:9090/x"\nprometheus_token_file = "/t"')
    assert config.load(None, {"prometheus": "https://a:9090/y"}).prometheus_token_file == "/t"
    assert config.load(None, {"prometheus": "https://b:9090/x"}).prometheus_token_file == ""


@pytest.mark.parametrize(
    "flags",
    [
        {"ssh": "-oProxyCommand=x"},
        {"ssh": "n[1-999]"},
        {"prometheus": "host:9090"},
        {"prometheus_selector": "a} or up{"},
    ],
)
def test_settings_that_could_do_harm_are_refused(flags):
    with pytest.raises(config.ConfigError):
        config.load(None, flags)


def column(time, *gpus):
    keys = "user", "util", "jobid"
    return "".join(
        json.dumps(
            {
                "timestamp": str(int(time)),
                "host": "G1.site",
                "index": str(at),
                **dict(zip(keys, gpu, strict=True)),
            }
        )
        + "\n"
        for at, gpu in enumerate(gpus)
    )


def test_gpudash_files_as_a_reader_really_meets_them(tmp_path):
    now, free = time.time(), ("root", "0", "0")
    newest = column(
        now,
        ("ann", "0", "7"),
        free,
        ("root", "N/A", "N/A"),
        ("OFFLINE", "3", "N/A"),
        ("root", "0", "N/A"),
    )
    files = {
        "column.3": "", "column.4": column(now - 1200, ("ann", "1", "7"), ("1987654", "90", "6")), "column.7": newest[:50],
        "column.5": newest, "column.6": "\ufeff" + newest.replace("\n", "\r\n"), "column.2": column(now - 600, ("ann", "0", "7")),
    }  # fmt: skip
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    found = read_gpudash(Settings(gpudash=str(tmp_path)))
    (report,) = found.rows
    gpus = report.reading.gpus
    assert (report.node, found.warning, [len(gpu.trace.samples) for gpu in gpus]) == (
        "g1",
        None,
        [3, 2, 1, 1, 1],
    )
    assert [gpu.trace.samples[-1].holder for gpu in gpus] == [
        Holder("7", "ann"),
        NOBODY,
        None,
        OFFLINE,
        NOBODY,
    ]
    assert [gpu.util_pct for gpu in gpus] == [0, 0, None, None, 0]
    assert gpus[1].trace.samples[0].holder == Holder("6", "1987654")


@pytest.mark.parametrize(("age", "states"), [(0, ["idle", "free"]), (7200, [])])
def test_old_gpudash_files_accuse_nobody(tmp_path, commands, age, states):
    for step in range(3):
        (tmp_path / f"column.{7 - step}").write_text(
            column(time.time() - age - 600 * step, ("ann", "0", "7"), ("root", "0", "0"))
        )
    gpus = rows("gpus", "--cluster", "--gpudash", str(tmp_path), "--filter", "node:g1")
    assert [gpu["state"] for gpu in gpus] == states
    warning = read_gpudash(Settings(gpudash=str(tmp_path))).warning
    assert ("too old for the present" in (warning or "")) == (not states)


def test_a_gpudash_folder_that_is_missing_or_empty_is_a_failure(tmp_path):
    for folder, error_line in ((tmp_path / "none", "No such file"), (tmp_path, "no column file")):
        with pytest.raises(SourceError, match=error_line):
            read_gpudash(Settings(gpudash=str(folder)))


@pytest.fixture
def ssh(monkeypatch):
    monkeypatch.setattr("gpuview.sources.telemetry.ssh.FIRST_RETRY_S", 600)
    made = Ssh(Settings(ssh="a,b", remote_path=GPUVIEW))
    yield made
    children.close_streams(tuple(children._streams))


def trouble(source):
    def told():
        try:
            return source.read().warning
        except SourceError as error:
            return str(error)

    return eventually(told)


def test_a_probes_readings_arrive_whole_after_a_banner(nvml, commands, spawn, ssh):
    child = spawn()
    nvml.write("mig-a100", f"0/1.proc = {child.pid} mem=4000", "1.util = 71")
    commands.add(
        "ssh", 'printf "Welcome {\\n\\377 no newline"; for last; do :; done; exec sh -c "$last"'
    )
    report = eventually(lambda: ssh.read().rows)[0]
    card, whole = report.reading.gpus
    assert (whole.util_pct, card.util_pct, card.slices[1].processes[0].pid) == (71, None, child.pid)
    assert (
        report.host.processes[child.pid].command,
        report.host.processes[child.pid].start_ticks,
    ) == ("/bin/sleep 600", None)
    assert all("BatchMode=yes" in call and "StrictHostKey" not in call for call in commands.calls())


@pytest.mark.parametrize(
    ("script", "error_line"),
    [
        ("exit 127", "a,b: neither gpuview nor nvidia-smi"),
        ("exec sleep 600", "no answer for"),
        ("tr -d x < /dev/zero", "a line of more than"),
        ("""echo '{"gpuview_probe": 1, "gpus": [{"ind'; cat""", "could not be read"),
        ("""echo '{"gpuview_probe": 2}'; cat""", "version"),
    ],
)
def test_a_probe_that_misbehaves(commands, ssh, monkeypatch, script, error_line):
    monkeypatch.setattr(links, "SILENCE_S", 1 if "sleep" in script else 60)
    commands.add("ssh", script)
    eventually(lambda: error_line in trouble(ssh))
    eventually(lambda: len(commands.calls()) == 2)
    trouble(ssh)
    assert len(commands.calls()) == 2  # the next try waits


def test_a_probes_text_is_cleaned_and_its_numbers_are_checked():
    def line(**gpu):
        return json.dumps(
            {
                "gpuview_probe": 1,
                "own_job": None,
                "processes": [],
                "gpus": [{"index": 0, "processes": None, "slices": [], **gpu}],
            }
        )

    assert wire.decode(line(name="a\x1b[2J"), 0)[0].gpus[0].name == "a�[2J"
    for bad in (float("nan"), -1, 4e9, "x", []):
        (gpu,) = wire.decode(line(util_pct=bad, temp_c=40), 0)[0].gpus
        assert (gpu.util_pct, gpu.temp_c) == (None, 40)
