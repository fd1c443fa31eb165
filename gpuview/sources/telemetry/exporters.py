"""The Prometheus exporters that gpuview understands. Another one is one more entry."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuview.model.units import MIB


class Metric(NamedTuple):
    name: str
    scale: float = 1  # to percent, bytes, watts or Celsius


class Exporter(NamedTuple):
    name: str
    # Labels. Of the hosts, the first that a series has is the node's name.
    hosts: tuple[str, ...]
    card: str
    minor: str
    uuid: str
    model: str
    job: str
    uid: str | None
    # Metrics.
    util: Metric
    slice_util: Metric  # a MIG slice has no utilisation, but may have this activity
    readings: Mapping[str, tuple[Metric, ...]]  # by Gpu's field; several are added up
    # Older versions give the job and its owner as the values of gauges.
    job_gauge: str | None = None
    uid_gauge: str | None = None
    slice: str = "GPU_I_ID"
    profile: str = "GPU_I_PROFILE"

    @property
    def presence(self) -> str:
        """A metric that every card and slice has."""
        return self.readings["mem_used_bytes"][0].name


EXPORTERS = (
    Exporter(
        "jobstats",
        hosts=("instance",),
        card="ordinal",
        minor="minor_number",
        uuid="uuid",
        model="name",
        job="jobid",
        uid="userid",
        util=Metric("nvidia_gpu_duty_cycle"),
        slice_util=Metric("nvidia_gpu_graphics_util_percent", 100),
        readings={
            "mem_used_bytes": (Metric("nvidia_gpu_memory_used_bytes"),),
            "mem_total_bytes": (Metric("nvidia_gpu_memory_total_bytes"),),
            "power_w": (Metric("nvidia_gpu_power_usage_milliwatts", 0.001),),
            "temp_c": (Metric("nvidia_gpu_temperature_celsius"),),
        },
        job_gauge="nvidia_gpu_jobId",
        uid_gauge="nvidia_gpu_jobUid",
    ),
    Exporter(
        "dcgm-exporter",
        hosts=("Hostname", "hostname", "instance"),
        card="gpu",
        minor="device",
        uuid="UUID",
        model="modelName",
        job="hpc_job",
        uid=None,
        util=Metric("DCGM_FI_DEV_GPU_UTIL"),
        slice_util=Metric("DCGM_FI_PROF_GR_ENGINE_ACTIVE", 100),
        readings={
            "mem_used_bytes": (Metric("DCGM_FI_DEV_FB_USED", MIB),),
            "mem_total_bytes": (
                Metric("DCGM_FI_DEV_FB_USED", MIB),
                Metric("DCGM_FI_DEV_FB_FREE", MIB),
                Metric("DCGM_FI_DEV_FB_RESERVED", MIB),
            ),
            "power_w": (Metric("DCGM_FI_DEV_POWER_USAGE"),),
            "temp_c": (Metric("DCGM_FI_DEV_GPU_TEMP"),),
        },
    ),
)
