"""Changes the lab's second cluster, and puts it back."""

import time
from contextlib import ExitStack

from tests.lab.support import SLURM_DIR, run, squeue
from tests.support.commands import eventually

NODES = {"gpu01": {"a100": 4}, "gpu02": {"h100": 8}, "gpu03": {"a100": 2, "v100": 2}, "gpu04": {"L40S": 2}}  # fmt: skip
SCHEDULER_ROUNDS_S = 4  # both of its schedulers run every second


def admin(command):
    return run("root", "env", "-u", "SLURM_CLUSTERS", *command.split()).stdout


def slurm_version():
    return tuple(map(int, admin("sinfo -V").split()[1].split(".")[:2]))


class Site(ExitStack):
    def __enter__(self):
        self.callback(self.clear)
        return super().__enter__()

    @property
    def reserves_gpus(self):
        return slurm_version() >= (23, 11)

    def clear(self, *job_ids):
        if job_ids := job_ids or admin("squeue -ah -o %F").split():
            admin(f"scancel -Q {' '.join(job_ids)}")
            eventually(lambda: not set(job_ids) & set(admin("squeue -ah -o %F").split()), 60)

    def submit(self, user, options):
        """The job's id, or None if Slurm refuses it."""
        argv = (
            "sbatch",
            "--parsable",
            "-o",
            "/dev/null",
            *options.split(),
            "--wrap",
            "exec sleep 900",
        )
        return run(user, *argv, check=False).stdout.strip().partition(";")[0] or None

    def start(self, user, options):
        job_id = self.submit(user, options)
        eventually(lambda: "RUNNING" in squeue(job_id))
        return job_id

    def started(self, *job_ids):
        """Those that run once the schedulers have had their turns."""
        if job_ids := list(filter(None, job_ids)):
            time.sleep(SCHEDULER_ROUNDS_S)
        return [job_id for job_id in job_ids if squeue(job_id) == "RUNNING"]

    def reserve(self, name, options):
        """Whether Slurm has made the reservation."""
        words = f"ReservationName={name} StartTime=now Duration=600 {options}".split()
        given = {word.partition("=")[0]: word for word in words}
        if run("root", "scontrol", "create", *given.values(), check=False).returncode:
            return False
        self.callback(admin, f"scontrol delete ReservationName={name}")
        self.callback(self.clear)
        return True

    def limit(self, entity, setting):
        """Such as 'user alice' and 'GrpTRES=gres/gpu=2'."""
        where = "" if entity.startswith("qos") else "cluster=site"

        key, _, value = setting.rpartition("=")
        undone = f"{key[:-1]}-={value}" if key.endswith("+") else f"{key}=-1"
        self.callback(admin, f"sacctmgr -i modify {entity} {where} set {undone}")
        admin(f"sacctmgr -i modify {entity} {where} set {setting}")
        time.sleep(1)  # the controller hears of it soon after, and does not always show that it has

    def configure(self, *lines, partition=""):
        def change(text):
            return text.replace("Default=YES", f"Default=YES {partition}") + "\n".join([*lines, ""])

        self._edit("site/slurm.conf", change, "scontrol reconfigure")

    def configure_database(self, line):
        self._edit("etc/slurmdbd.conf", lambda text: f"{text}{line}\n", "sacctmgr -i reconfigure")

    def _edit(self, name, change, reload):
        def write(text):
            (SLURM_DIR / name).write_text(text)
            admin(reload)
            eventually(
                lambda: "*" not in admin("sinfo -h -o %T") and "unk" not in admin("sinfo -h -o %T")
            )

        before = (SLURM_DIR / name).read_text()
        self.callback(write, before)
        write(change(before))
