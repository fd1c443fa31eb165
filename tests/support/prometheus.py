"""A real Prometheus or VictoriaMetrics on loopback, backfilled with series that the test describes."""

import json
import socket
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from urllib.request import urlopen

from tests.support.commands import eventually


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Backfill:
    def __init__(self, end, minutes=60, every_s=30):
        self.end, self._ages = int(end), range(minutes * 60, -1, -every_s)
        self._families = defaultdict(list)

    def add(self, name, labels, value):
        """The value may be a function of the age in minutes, and None where nothing was scraped."""
        self._families[name].append((",".join(f'{k}="{v}"' for k, v in labels.items()), value))

    def dcgm(self, labels, util, used_mib=20_000):
        def while_scraped(value):
            return lambda age: None if util(age) is None else value

        self.add("DCGM_FI_DEV_GPU_UTIL", labels, util)
        others = {
            "FB_USED": used_mib,
            "FB_FREE": 61_000,
            "FB_RESERVED": 920,
            "POWER_USAGE": 250.5,
            "GPU_TEMP": 61,
        }
        for name, value in others.items():
            self.add(f"DCGM_FI_DEV_{name}", labels, while_scraped(value))

    def jobstats(self, labels, util):
        self.add("nvidia_gpu_duty_cycle", labels, util)
        others = {
            "memory_used_bytes": 2**33,
            "memory_total_bytes": 2**35,
            "power_usage_milliwatts": 180_000,
            "temperature_celsius": 55,
        }
        for name, value in others.items():
            self.add(
                f"nvidia_gpu_{name}",
                labels,
                lambda age, value=value: None if util(age) is None else value,
            )

    def write(self, path):
        with open(path, "w") as file:
            for name, series in self._families.items():
                for labels, value in series:
                    points = (
                        (age, value(age / 60) if callable(value) else value) for age in self._ages
                    )
                    file.writelines(
                        f"{name}{{{labels}}} {v} {self.end - age}\n"
                        for age, v in points
                        if v is not None
                    )
            file.write("# EOF\n")


def add_blocks(folder):
    """From the series.txt in it."""
    create = [
        "promtool",
        "tsdb",
        "create-blocks-from",
        "--max-block-duration=1000h",  # one block, as a live server's last hour is
        "openmetrics",
        folder / "series.txt",
        folder / "data",
    ]
    subprocess.run(create, check=True, capture_output=True)


@contextmanager
def prometheus(backfill, folder, prefix="", web_config=None):
    backfill.write(folder / "series.txt")
    add_blocks(folder)
    (folder / "empty.yml").touch()
    address = f"127.0.0.1:{free_port()}"
    options = [f"--web.config.file={web_config}"] if web_config else []
    with open(folder / "log", "w") as log:
        server = subprocess.Popen(
            ["prometheus", f"--config.file={folder}/empty.yml", f"--storage.tsdb.path={folder}/data",
             f"--web.listen-address={address}", f"--web.route-prefix={prefix or '/'}",
             "--storage.tsdb.retention.time=1y", *options],
            stderr=log,
        )  # fmt: skip
    try:
        eventually(
            lambda: "ready to receive web requests" in (folder / "log").read_text(), timeout=60
        )
        yield f"{'https' if web_config else 'http'}://{address}{prefix}"
    finally:
        server.kill()
        server.wait()


@contextmanager
def victoria_metrics(backfill, folder, prefix=""):
    backfill.write(folder / "series.txt")
    address = f"127.0.0.1:{free_port()}"
    options = (
        f"-storageDataPath={folder}/data",
        f"-httpListenAddr={address}",
        f"-http.pathPrefix={prefix}",
        "-retentionPeriod=12",
    )
    with open(folder / "log", "w") as log:
        server = subprocess.Popen(["victoria-metrics", *options], stderr=log)
    try:
        eventually(lambda: "starting http server" in (folder / "log").read_text(), timeout=60)
        url = f"http://{address}{prefix}"
        urlopen(f"{url}/api/v1/import/prometheus", (folder / "series.txt").read_bytes()).close()

        def has_all_series():
            urlopen(f"{url}/internal/force_flush").close()
            with urlopen(f"{url}/api/v1/series/count") as answer:
                return json.load(answer)["data"][0] >= count

        lines = (folder / "series.txt").read_text().splitlines()[:-1]
        count = len({line.rpartition("}")[0] for line in lines})
        eventually(has_all_series, timeout=60)
        yield url
    finally:
        server.kill()
        server.wait()
