"""Run with the installed gpuview: times what a report does between its start and its printing."""

import gc
import json
import sys
import time
from pathlib import Path

from gpuview.model.history_query import HistoryQuery
from gpuview.model.settings import Settings
from gpuview.reports.reading import read_once
from gpuview.sources.live import live_backend
from gpuview.views.catalogue import VIEWS
from gpuview.views.view import Scope

gc.disable()  # as in a report
view, backend = VIEWS[sys.argv[1]], live_backend(Settings(prometheus="".join(sys.argv[2:])))
scope = Scope(history=HistoryQuery(users=(backend.me,)))
started = time.perf_counter()
state = read_once(view, scope, backend)
table, rows = view.table, view.rows(state, scope)
seconds = time.perf_counter() - started
for source, answer in view.sources(state, scope).polled.items():
    assert answer.status == "absent" or not answer.remarks, (source.name, answer.remarks)
peak_mb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
check = {"hosts": "mem_efficiency_pct", "history": "mem_peak_bytes", "timeline": "util_pct"}[
    sys.argv[1]
]
count = sum(bool(table.values(row, check)) for row in rows)
slots = sum(sum(table.values(row, "slots_used")) for row in rows) if sys.argv[1] == "hosts" else 0
print(json.dumps([seconds, peak_mb, (count, slots)]))
