"""Parses the summary that jobstats leaves in AdminComment: 'JS1:' + base64(gzip(JSON))."""

import base64
import json
import zlib
from typing import NamedTuple

from gpuview.model.units import MIB, mean, percent

MAX_INFLATED_BYTES = 4 * MIB


class Summary(NamedTuple):
    gpu_util_pct: float | None
    gpu_mem_pct: float | None
    gpu_mem_bytes: int | None


def parse_summary(comment: str) -> Summary | None:
    """Returns the GPU figures in a job's AdminComment, or None if it holds no summary.

    That includes 'JS1:Short', damaged data, and whatever else a site keeps in the field.
    """
    if not comment.startswith("JS1:H4s"):
        return None
    try:
        inflater = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
        nodes = json.loads(inflater.decompress(base64.b64decode(comment[4:]), MAX_INFLATED_BYTES))[
            "nodes"
        ]
        utils = []
        shares = []
        peaks = []
        for node in nodes.values():
            utils += [float(pct) for pct in node.get("gpu_utilization", {}).values()]
            for gpu, used in node.get("gpu_used_memory", {}).items():
                peaks.append(int(used))
                shares.append(percent(int(used), node.get("gpu_total_memory", {}).get(gpu)))
        valid = (pct for pct in utils if 0 <= pct <= 100)
        return Summary(
            mean(valid), mean(s for s in shares if s is None or s <= 100), max(peaks, default=None)
        )
    except (
        ValueError,
        zlib.error,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ):
        return None
