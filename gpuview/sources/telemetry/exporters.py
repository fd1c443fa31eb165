"""The Prometheus exporters that gpuview understands. Another one is one more entry."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpuview.model.units import MIB


class Metric(NamedTuple):
    name: str
    scale: float = 1  # to percent, bytes, watts or Celsius


class Symptom(NamedTuple):
    """A series that is above 0 only on a GPU that is, or may be, broken."""

    name: str
    field: str  # of Health
    codes: Collection[int] = ()  # where its value is a code: those that mean a broken GPU
    labels: Mapping[str, str] = {}


# Double-bit ECC, remap failure, off the bus, uncontained ECC, two of the GSP, unrecovered ECC.
# The other Xids are mostly a program's own mistakes.
FATAL_XIDS = (48, 64, 79, 95, 119, 120, 140)
NVML_LOST_OR_RESET_REQUIRED = (15, 16)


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
    symptoms: tuple[Symptom, ...]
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
        symptoms=(
            Symptom("nvidia_gpu_last_error", "needs_reset", NVML_LOST_OR_RESET_REQUIRED),
            Symptom(
                "nvidia_gpu_ecc_errors",
                "ecc_uncorrected",
                labels={"error": "uncorrected", "counter": "volatile"},
            ),
        ),
        job_gauge="nvidia_gpu_jobId",
        uid_gauge="nvidia_gpu_jobUid",
    ),
    Exporter(
        "dcgm-exporter",
        hosts=("Hostname", "hostname", "instance"),
        card="gpu",
        # Its label 'device' only repeats the index. A site may export this field as a label.
        minor="DCGM_FI_DEV_MINOR_NUMBER",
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
        symptoms=(
            Symptom("DCGM_FI_DEV_ROW_REMAP_FAILURE", "remap_failed"),
            Symptom("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "ecc_uncorrected"),
            Symptom("DCGM_FI_DEV_XID_ERRORS", "fatal_xid", FATAL_XIDS),
        ),
    ),
)
