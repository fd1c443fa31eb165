"""Describes the Prometheus exporters that gpuview understands, each as an entry of EXPORTERS."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpuview.model.units import MIB


class Metric(NamedTuple):
    name: str
    scale: float = 1  # to percent, bytes, watts, Celsius or MHz


class Symptom(NamedTuple):
    """A series that is above 0 only on a GPU that is, or may be, broken."""

    name: str
    field: str  # the field of Health that it sets
    codes: Collection[int] = ()  # where its value is a code: those that mean a broken GPU
    labels: Mapping[str, str] = {}
    by_growth: bool = False  # a counter, of which only the last minutes count


NVML_LOST_OR_RESET_REQUIRED = (15, 16)
_NVLINK_ERRORS = [
    f"DCGM_FI_DEV_NVLINK_{kind}_ERROR_COUNT_TOTAL"
    for kind in ("CRC_FLIT", "CRC_DATA", "REPLAY", "RECOVERY")
]


# DCGM 4.6 gave these fields new names. Their values stayed the same, even if now named "RATIO".
_RENAMED = {
    "DCGM_FI_DEV_GET_GPU_RECOVERY_ACTION": "DCGM_FI_DEV_GPU_RECOVERY_ACTION",
    "DCGM_FI_DEV_GPU_TEMP": "DCGM_FI_DEV_GPU_TEMP_CELSIUS",
    "DCGM_FI_DEV_GPU_UTIL": "DCGM_FI_DEV_GPU_UTIL_RATIO",
    "DCGM_FI_DEV_MINOR_NUMBER": "DCGM_FI_DEV_GPU_MINOR_NUMBER",
    "DCGM_FI_DEV_POWER_MGMT_LIMIT": "DCGM_FI_DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS",
    "DCGM_FI_DEV_POWER_USAGE": "DCGM_FI_DEV_BOARD_POWER_WATTS",
    "DCGM_FI_DEV_ROW_REMAP_FAILURE": "DCGM_FI_DEV_ROW_REMAP_FAILED",
    "DCGM_FI_DEV_XID_ERRORS": "DCGM_FI_DEV_XID_ERROR",
    "DCGM_FI_PROF_DRAM_ACTIVE": "DCGM_FI_PROF_DRAM_UTIL_RATIO",
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO",
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": "DCGM_FI_PROF_TENSOR_UTIL_RATIO",
    "DCGM_FI_PROF_SM_ACTIVE": "DCGM_FI_PROF_SM_UTIL_RATIO",
    **{name: name.replace("_COUNT", "") for name in _NVLINK_ERRORS},
}
_FIRST_NAMES = {new: old for old, new in _RENAMED.items()}


def all_names(*names: str) -> list[str]:
    """Returns each of the names, followed by its newer one where it has one."""
    return [each for name in names for each in (name, _RENAMED.get(name)) if each]


def first_name(name: str) -> str:
    return _FIRST_NAMES.get(name, name)


class Exporter(NamedTuple):
    name: str
    # Labels. The first of the `hosts` labels that a series has gives the node's name.
    hosts: tuple[str, ...]
    card: str
    model: str
    # Metrics.
    util: Metric
    readings: Mapping[str, tuple[Metric, ...]]  # by Gpu's field; several are added up
    symptoms: tuple[Symptom, ...] = ()
    slice_util: Metric | None = None  # a MIG slice has no utilisation, but may have this activity
    # These two appear only with a GPU's first Xid.
    last_xid: str | None = None  # its value is the code
    xid_times: str | None = None  # its value is when the code in its label 'xid' was last seen
    # Labels that not every exporter has.
    minor: str = ""
    uuid: str = ""
    job: str = ""
    uid: str = ""
    user: str = ""
    # Older versions give the job and its owner as the values of gauges.
    job_gauge: str | None = None
    uid_gauge: str | None = None
    slice: str = "GPU_I_ID"
    profile: str = "GPU_I_PROFILE"
    # For an exporter whose other series have only a UUID: `info` is the series with the labels,
    # and `index_gauge` is the series whose value is the GPU's index.
    info: str | None = None
    index_gauge: str | None = None
    uuid_prefix: str = ""  # the prefix that the exporter leaves out of UUIDs
    needs_uuid: bool = False  # its other labels do not tell all cards and slices apart
    numbers_by_job: bool = False  # it has only jobs' GPUs, and counts each job's from 0

    @property
    def main_series(self) -> list[str]:
        """Returns the names of the series that show, any one of them, that this exporter is there.

        Every card and every MIG slice has the first, which is the memory in use.
        """
        memory = self.readings["mem_used_bytes"][0]
        power = self.readings["power_w"][0]
        return all_names(*(x.name for x in (memory, self.util, self.slice_util, power) if x))

    @property
    def optional_series(self) -> list[str]:
        """Returns the names of the series that are asked for only if they exist.

        Each of them costs a query, or a part of one.
        """
        growing = (each.name for each in self.symptoms if each.by_growth)
        of_slices = self.slice_util.name if self.slice_util else None
        power = self.readings["power_w"][0].name
        return all_names(*filter(None, (of_slices, power, self.job_gauge, *growing)))

    @property
    def recovery_series(self) -> list[str]:
        """Returns the names of the series that are 0 when the driver says no reset is needed."""
        return [each.name for each in self.symptoms if each.field == "recovery_action"]

    @property
    def identifying_labels(self) -> list[str]:
        job = self.job if self.numbers_by_job else ""
        uuid = self.uuid if self.needs_uuid else ""
        return all_names(*self.hosts, self.card, self.minor, self.slice, uuid, job)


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
            "sm_active_pct": (Metric("nvidia_gpu_sm_util_percent", 100),),
            "tensor_active_pct": (Metric("nvidia_gpu_any_tensor_util_percent", 100),),
            "dram_active_pct": (Metric("nvidia_gpu_dram_bw_util_percent", 100),),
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
        needs_uuid=True,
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
            "power_limit_w": (Metric("DCGM_FI_DEV_POWER_MGMT_LIMIT"),),
            "temp_c": (Metric("DCGM_FI_DEV_GPU_TEMP"),),
            "mem_active_pct": (Metric("DCGM_FI_DEV_MEM_COPY_UTIL"),),
            "sm_active_pct": (Metric("DCGM_FI_PROF_SM_ACTIVE", 100),),
            "tensor_active_pct": (Metric("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", 100),),
            "dram_active_pct": (Metric("DCGM_FI_PROF_DRAM_ACTIVE", 100),),
            "nvlink_bytes_per_s": (
                Metric("DCGM_FI_PROF_NVLINK_RX_BYTES"),
                Metric("DCGM_FI_PROF_NVLINK_TX_BYTES"),
            ),
            "sm_clock_mhz": (Metric("DCGM_FI_DEV_SM_CLOCK"),),
            "pcie_gen": (Metric("DCGM_FI_DEV_PCIE_LINK_GEN"),),
            "pcie_width": (Metric("DCGM_FI_DEV_PCIE_LINK_WIDTH"),),
            "pcie_best_gen": (Metric("DCGM_FI_DEV_PCIE_MAX_LINK_GEN"),),
            "pcie_best_width": (Metric("DCGM_FI_DEV_PCIE_MAX_LINK_WIDTH"),),
        },
        symptoms=(
            Symptom("DCGM_FI_DEV_ROW_REMAP_FAILURE", "remap_failed"),
            Symptom("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "ecc_uncorrected"),
            Symptom("DCGM_FI_DEV_GET_GPU_RECOVERY_ACTION", "recovery_action"),
            *(Symptom(name, "nvlink_new_errors", by_growth=True) for name in _NVLINK_ERRORS),
        ),
        last_xid="DCGM_FI_DEV_XID_ERRORS",
    ),
    Exporter(
        "nvidia_gpu_exporter",
        hosts=("instance",),
        card="index",
        uuid="uuid",
        model="name",
        util=Metric("nvidia_smi_utilization_gpu_ratio", 100),
        readings={
            "mem_used_bytes": (Metric("nvidia_smi_memory_used_bytes"),),
            "mem_total_bytes": (Metric("nvidia_smi_memory_total_bytes"),),
            "power_w": (Metric("nvidia_smi_power_draw_watts"),),
            "power_limit_w": (Metric("nvidia_smi_enforced_power_limit_watts"),),
            "temp_c": (Metric("nvidia_smi_temperature_gpu"),),
            "mem_active_pct": (Metric("nvidia_smi_utilization_memory_ratio", 100),),
            "sm_clock_mhz": (Metric("nvidia_smi_clocks_current_sm_clock_hz", 1e-6),),
            "pcie_gen": (Metric("nvidia_smi_pcie_link_gen_current"),),
            "pcie_width": (Metric("nvidia_smi_pcie_link_width_current"),),
            "pcie_best_gen": (Metric("nvidia_smi_pcie_link_gen_max"),),
            "pcie_best_width": (Metric("nvidia_smi_pcie_link_width_max"),),
        },
        symptoms=(
            Symptom("nvidia_smi_remapped_rows_failure", "remap_failed"),
            Symptom("nvidia_smi_ecc_errors_uncorrected_volatile_total", "ecc_uncorrected"),
            Symptom("nvidia_smi_gpu_recovery_action", "recovery_action"),
        ),
        xid_times="nvidia_smi_xid_last_timestamp_seconds",
        info="nvidia_smi_gpu_info",
        index_gauge="nvidia_smi_index",
        uuid_prefix="GPU-",
        needs_uuid=True,
    ),
    Exporter(
        "slurm-job-exporter",
        hosts=("instance",),
        card="gpu",
        model="gpu_type",
        job="slurmjobid",
        user="user",
        util=Metric("slurm_job_utilization_gpu"),
        readings={
            "mem_used_bytes": (Metric("slurm_job_memory_usage_gpu"),),
            "mem_total_bytes": (Metric("slurm_job_memory_total_gpu"),),
            "power_w": (Metric("slurm_job_power_gpu", 0.001),),
            "mem_active_pct": (Metric("slurm_job_utilization_gpu_memory"),),
            "tensor_active_pct": (Metric("slurm_job_tensor_gpu"),),
        },
        numbers_by_job=True,
    ),
)
