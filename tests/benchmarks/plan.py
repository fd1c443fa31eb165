"""Run with the installed gpuview: times plans on a queue that has been loaded."""

import gc
import json
import shlex
import sys
import time

from gpuview.analysis.placement.plan import join_plan
from gpuview.analysis.placement.site_rules import rules_by_cluster
from gpuview.model.settings import Settings
from gpuview.reports.reading import read_once
from gpuview.schedulers.slurm.options import read_request
from gpuview.schedulers.slurm.sbatch import options_in_words
from gpuview.sources.live import live_backend
from gpuview.views.plan.view import PLAN_VIEW
from gpuview.views.view import Scope

gc.disable()  # as in a report
state = read_once(PLAN_VIEW, Scope(), live_backend(Settings()))
rules, found = rules_by_cluster(state.snapshots), {}
for typed in sys.argv[1:]:
    request = read_request((), options_in_words(shlex.split(typed))[0])
    started = time.perf_counter()
    (way,) = join_plan(request, state.schedule, rules, state.me)
    found[typed] = time.perf_counter() - started, way.starts_now, bool(way.start)
print(json.dumps(found))
