"""Reads a host that has no gpuview, through a shell loop over nvidia-smi and ps."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpuview.model.gpu import UNDER_LOAD_PCT, Gpu, GpuProcess, Health, NodeReading
from gpuview.model.process import HostReading, JobRef, Process
from gpuview.model.secrets import masked
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.model.units import KIB, MIB
from gpuview.sources.process_jobs import slurm_cgroup_job
from gpuview.sources.procfs import LONGEST_COMMAND, CpuRate, container_in, parse_stat
from gpuview.sources.slurm.listpids import parse_listpids

MARK = "gpuview_smi"
MOST_LINES = 20_000
LONGEST_LINE = 2 * LONGEST_COMMAND

_THERMAL = ("hw_thermal_slowdown", "sw_thermal_slowdown")
_HARDWARE = ("hw_slowdown", "hw_power_brake_slowdown")
_FIELDS = (
    "index,uuid,name,pci.bus_id,driver_version,utilization.gpu,utilization.memory,memory.used,"
    "memory.total,temperature.gpu,fan.speed,power.draw,enforced.power.limit"
)
# One unknown field fails a query, so each of these groups is tried first.
_OPTIONAL_FIELDS = (
    "mig.mode.current,ecc.errors.uncorrected.volatile.total",
    "pcie.link.gen.current,pcie.link.width.current,pcie.link.gen.max,pcie.link.width.max",
    ",".join(f"clocks_throttle_reasons.{name}" for name in (*_THERMAL, *_HARDWARE)),
    "remapped_rows.pending,remapped_rows.failure",
    "gpu_recovery_action",
    "clocks.sm",
)
_MEASURED = {
    "fan.speed": "fan", "power.draw": "power", "temperature.gpu": "temperature",
    "utilization.gpu": "utilisation",
}  # fmt: skip
_ERRORS = ("[Unknown Error]", "ERR!", "[ERR!]", "[Timeout]")
_RECOVERY_ACTIONS = {"None": 0, "Reset": 1, "Reboot": 2, "Drain P2P": 3, "Drain and Reset": 4}

# For `sh -c`. It passes through the login shell in single quotes, and csh allows no newline or
# exclamation mark in those. Every line that it prints has the mark and a tag. It ends with stdin.
LOOP = " ".join(
    f"""
    command -v nvidia-smi >/dev/null || exit 127;
    exec 3<&0;
    (cat <&3; kill $$) >/dev/null 2>&1 &
    ask() {{ nvidia-smi "--query-$1" --format=csv,noheader,nounits 2>&1; }};
    tag() {{ sed "s/^/{MARK} $1 /"; }};
    fields={_FIELDS};
    for more in {" ".join(_OPTIONAL_FIELDS)}; do
        ask "gpu=$more" | grep -q "not a valid field" || fields=$fields,$more;
    done;
    minors=$(grep -s -H "^Device Minor" /proc/driver/nvidia/gpus/*/information);
    echo;
    while echo "{MARK} fields $fields"; do
        ask "gpu=$fields" | tag gpu;
        apps=$(ask compute-apps=pid,used_gpu_memory,gpu_uuid) && echo "$apps" | tag app;
        pids=$(echo "$apps" | cut -d, -f1 | grep -x "[0-9][0-9]*" | sort -u);
        echo "{MARK} own $$";
        ps -ww -o pid= -o etimes= -o rss= -o user:64= -o args= -p "$(echo $$ $pids)" | tag ps;
        files=$(for pid in $$ $pids; do echo /proc/$pid/stat /proc/$pid/cgroup; done);
        grep -s -H "" $files | tag file;
        grep -qs "slurmstepd.scope/s" $files && scontrol listpids 2>/dev/null | tag listed;
        echo "$minors" | tag minor;
        echo "{MARK} end";
        sleep 2;
    done
    """.split()
)

_LOST = re.compile(r"Unable to determine the device handle for GPU ?(\d{1,3}): ", re.IGNORECASE)
_MINOR = re.compile(r"/gpus/([^/]+)/information:Device Minor:\s*(\d{1,4})")
_PS = re.compile(r"\s*(\d{1,9})\s+(\d{1,10})\s+(\d{1,15})\s+(\S+)\s*(.*)", re.ASCII)

Lines = Mapping[str, Sequence[str]]  # by tag


class Rounds:
    """Collects the lines of one round of the loop."""

    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = defaultdict(list)
        self._count = 0
        self._cpu: dict[tuple[int, int], CpuRate] = {}  # by pid and start

    def add(self, line: str, now: float) -> tuple[NodeReading, HostReading] | None:
        """Adds a line of the loop's output, and returns the readings if it completes a round."""
        tag, _, text = line[len(MARK) : LONGEST_LINE].strip().partition(" ")
        if tag == "fields":
            self._lines = defaultdict(list)
            self._count = 0
        self._count += 1
        if self._count > MOST_LINES:
            raise SourceError(f"nvidia-smi printed over {MOST_LINES:,} lines")
        self._lines[tag].append(text)
        if tag != "end":
            return None
        node = _node(self._lines)
        processes = self._processes(node, now)
        own = processes.pop(_whole("".join(self._lines["own"])) or 0, Process(0))
        return node, HostReading(
            processes, own_job=own.job, own_user=own.user, names_every_job=False
        )

    def _processes(self, node: NodeReading, now: float) -> dict[int, Process]:
        files: dict[str, str] = defaultdict(str)
        for line in self._lines["file"]:
            path, _, text = line.partition(":")
            files[path] += f"{text}\n"
        found = {pid: Process(pid, unseen="hidden from you, or ended") for pid in node.pids}
        before = self._cpu
        self._cpu = {}
        listed = parse_listpids("\n".join(self._lines["listed"]))
        for match in filter(None, map(_PS.fullmatch, self._lines["ps"])):
            pid, elapsed_s, rss_kib = map(int, match.groups()[:3])
            cgroup = files[f"/proc/{pid}/cgroup"]
            cpu_pct = None
            if stat := parse_stat(files[f"/proc/{pid}/stat"]):
                key = pid, stat.start_ticks
                self._cpu[key] = before.get(key) or CpuRate()
                cpu_pct = self._cpu[key].update(stat.cpu_s)
            raw_id = slurm_cgroup_job(cgroup) or listed.get(pid)
            found[pid] = Process(
                pid,
                started=now - elapsed_s,
                elapsed_s=elapsed_s,
                user=clean(match[4]),
                command=clean(masked(match[5][:LONGEST_COMMAND])),
                job=JobRef("slurm", raw_id) if raw_id else None,
                cpu_pct=cpu_pct,
                rss_bytes=rss_kib * KIB,
                container=container_in(cgroup),
            )
        return found


def _number(text: str | None) -> float | None:
    """Parses a number, or returns None for any of nvidia-smi's many ways to say 'no value'."""
    return float(text) if text and re.fullmatch(r"\d{1,15}(\.\d+)?", text, re.ASCII) else None


def _whole(text: str | None, unit: int = 1) -> int | None:
    number = _number(text)
    return None if number is None else int(number * unit)


def _text(text: str | None) -> str | None:
    return clean(text) if text and not text.startswith("[") and text != "N/A" else None


def _records(names: Sequence[str], lines: Sequence[str]) -> Iterator[dict[str, str]]:
    for line in lines:
        if len(values := line.split(", ")) == len(names):
            yield dict(zip(names, values, strict=True))


def _node(lines: Lines) -> NodeReading:
    records = list(_records("".join(lines["fields"]).split(","), lines["gpu"]))
    uses = defaultdict(list)
    for app in _records(("pid", "memory", "uuid"), lines["app"]):
        uses[app["uuid"]].append(GpuProcess(_whole(app["pid"]), "C", _whole(app["memory"], MIB)))
    gpus = [
        _gpu(index, record, tuple(uses[record.get("uuid", "")]) if lines["app"] else None)
        for record in records
        if (index := _whole(record.get("index"))) is not None
    ]
    if not gpus:
        said = " ".join(lines["gpu"]).strip() or "it lists no GPU"
        raise SourceError(clean(f"nvidia-smi: {said[:200]}"))
    minors = {bus.lower(): int(minor) for bus, minor in _MINOR.findall("\n".join(lines["minor"]))}
    # nvidia-smi gives a bus id's domain eight digits, and the kernel four.
    gpus = [gpu._replace(minor=minors.get((gpu.bus_id or "").lower()[-12:])) for gpu in gpus]
    gpus += (Gpu(int(lost[1]), fault="lost") for lost in map(_LOST.match, lines["gpu"]) if lost)
    by_index = {gpu.index: gpu for gpu in gpus}
    driver = _text(records[0].get("driver_version"))
    return NodeReading(tuple(by_index[index] for index in sorted(by_index)), driver)


def _gpu(index: int, record: Mapping[str, str], uses: tuple[GpuProcess, ...] | None) -> Gpu:
    gpu = Gpu(
        index,
        uuid=_text(record.get("uuid")),
        name=_text(record.get("name")),
        bus_id=_text(record.get("pci.bus_id")),
    )
    if "[GPU is lost]" in record.values():
        return gpu._replace(fault="lost")
    util_pct = _number(record.get("utilization.gpu"))
    if (util_pct or 0) >= UNDER_LOAD_PCT:
        gpu = gpu._replace(
            sm_clock_mhz=_number(record.get("clocks.sm")),
            pcie_gen=_whole(record.get("pcie.link.gen.current")),
            pcie_width=_whole(record.get("pcie.link.width.current")),
            pcie_best_gen=_whole(record.get("pcie.link.gen.max")),
            pcie_best_width=_whole(record.get("pcie.link.width.max")),
        )
    # The processes on MIG slices may be listed for root alone.
    may_hide_processes = record.get("mig.mode.current") == "Enabled"
    return gpu._replace(
        util_pct=util_pct,
        mem_active_pct=_number(record.get("utilization.memory")),
        mem_used_bytes=_whole(record.get("memory.used"), MIB),
        mem_total_bytes=_whole(record.get("memory.total"), MIB) or None,
        temp_c=_number(record.get("temperature.gpu")),
        fan_pct=_number(record.get("fan.speed")),
        power_w=_number(record.get("power.draw")),
        power_limit_w=_number(record.get("enforced.power.limit")),
        health=_health(record),
        processes=None if may_hide_processes and not uses else uses,
    ).without_impossible_figures()


def _health(record: Mapping[str, str]) -> Health:
    def is_active(reasons: Sequence[str]) -> bool:
        return any(record.get(f"clocks_throttle_reasons.{name}") == "Active" for name in reasons)

    failed = (what for field, what in _MEASURED.items() if record.get(field) in _ERRORS)
    return Health(
        thermal_slowdown=is_active(_THERMAL),
        hardware_slowdown=is_active(_HARDWARE),
        ecc_uncorrected=_whole(record.get("ecc.errors.uncorrected.volatile.total")),
        remap_pending=record.get("remapped_rows.pending") in ("Yes", "1"),
        remap_failed=record.get("remapped_rows.failure") in ("Yes", "1"),
        failed_readings=", ".join(failed) or None,
        needs_reset="[GPU requires reset]" in record.values(),
        recovery_action=_RECOVERY_ACTIONS.get(record.get("gpu_recovery_action", "")),
    )
