"""Builds the backend from the real sources and actions."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from signal import Signals
from typing import Any

from gpuview.model.actions import JobAction
from gpuview.model.backend import Actions, Backend, Outcome
from gpuview.model.hostlist import short_name
from gpuview.model.job import Job
from gpuview.model.process import Process
from gpuview.model.settings import Settings
from gpuview.model.source import Reader, Source
from gpuview.model.text import clean
from gpuview.sources.context import SharedClients, SourceContext
from gpuview.sources.files import save
from gpuview.sources.registry import ALL_CLUSTERS, declare_sources
from gpuview.sources.shell import open_shell
from gpuview.sources.slurm.site import registered_clusters
from gpuview.sources.submit import submit
from gpuview.sources.users import user_name


def _open_reader(context: SourceContext, source: Source[Any, Any]) -> Reader[Any, object]:
    if source.check:
        source.check(context.settings)
    return source.open(context._replace(cluster=source.cluster))


def _signal(processes: Sequence[Process], signal: Signals) -> list[Outcome]:
    from gpuview.sources.processes import send_signal

    return send_signal(processes, signal)


def _control(settings: Settings, jobs: Sequence[Job], action: JobAction) -> list[Outcome]:
    from gpuview.sources.control import control

    return control(jobs, action, settings.cluster_names)


def _shell(settings: Settings, job: Job) -> list[Outcome]:
    return open_shell(job, settings.cluster_names)


def _submit(settings: Settings, job: Job, arguments: Sequence[str]) -> list[Outcome]:
    return submit(job, arguments, settings.cluster_names)


def _notify(command: str, events: Mapping[str, str]) -> list[Outcome]:
    from gpuview.sources.notify import notify

    return notify(command, events)


def _my_name() -> str:
    """Returns the current user's name, falling back on $USER if the lookup is slow or fails.

    The first frame must not wait for a slow directory service.
    """
    name = user_name(os.getuid(), wait_s=0.3)
    return clean(os.environ.get("USER") or name) if name.isdecimal() else name


def _with_all_clusters(settings: Settings) -> Settings:
    """Returns the settings with the cluster name 'all' replaced by the registered clusters.

    If they cannot be listed, 'all' stays, and Slurm's sources tell the user what to do.
    """
    return settings._replace(clusters=",".join(registered_clusters()) or ALL_CLUSTERS)


def live_backend(settings: Settings, other_user: str | None = None) -> Backend:
    if ALL_CLUSTERS in settings.cluster_names:
        settings = _with_all_clusters(settings)
    actions = Actions(
        _signal, partial(_control, settings), partial(_shell, settings), partial(_submit, settings)
    )
    context = SourceContext(settings, SharedClients(), other_user=other_user)
    return Backend(
        me=_my_name(),
        other_user=other_user,
        hostname=clean(short_name(os.uname().nodename)),
        settings=settings,
        sources=declare_sources(settings),
        open_reader=partial(_open_reader, context),
        actions=None if settings.read_only else actions,
        save=save,
        notify=partial(_notify, settings.notify_command) if settings.notify_command else None,
    )
