"""Run with the installed gpuview: times what a report does between its start and its printing."""

import gc
import json
import sys
import time
from pathlib import Path

from gpuview.model.history import HistoryQuery
from gpuview.model.settings import Settings
from gpuview.reports.gather import gather
from gpuview.sources.live import live_backend
from gpuview.tables.catalogue import TABLES

gc.disable()  # as in a report
table, backend = TABLES[sys.argv[1]], live_backend(Settings(prometheus="".join(sys.argv[2:])))
started = time.perf_counter()
world = gather(table, backend, HistoryQuery(users=(backend.world.me,)))
rows = table.rows(world)
seconds = time.perf_counter() - started
peak_mb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
check = {"hosts": "mem_efficiency_pct", "history": "mem_peak_bytes", "timeline": "util_pct"}[
    sys.argv[1]
]
count = sum(bool(table.values(row, check)) for row in rows)
slots = sum(sum(table.values(row, "slots_used")) for row in rows) if sys.argv[1] == "hosts" else 0
print(json.dumps([seconds, peak_mb, (count, slots)]))
