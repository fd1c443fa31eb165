"""Reads a Grid Engine cell's hosts and jobs, with three commands a poll however large it is."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property

from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.schedulers.grid_engine.dialect import with_priority_offsets
from gpuview.schedulers.grid_engine.hosts import Grid, Host, Reservation
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SGE_COMMANDS
from gpuview.sources.sge import site
from gpuview.sources.sge.client import flavour
from gpuview.sources.sge.details import Details, parse_details
from gpuview.sources.sge.hosts import implied_capacities, parse_hosts, with_capacity
from gpuview.sources.sge.jobs import parse_jobs

CONFIGURATION_EVERY_S = 3600

Query = Callable[[], None]  # runs one command, and stores its answer


def open_reader(context: SourceContext) -> Reader[None, Grid]:
    return context.shared(GridEngine, context.settings).read


class GridEngine:
    """The reader of a Grid Engine cell.

    Hosts and jobs are read at every poll. The third command is the next queued query, such as
    reading the configuration again, or else the query for the jobs' details.
    """

    def __init__(self, settings: Settings) -> None:
        self._configured_resources = settings.sge_memory_resource, settings.sge_gpu_resource
        self._priority_baseline = settings.sge_priority_baseline
        self._kinds: dict[str, str] = {}
        self._consumables: site.Consumables | None = None
        self._hosts: tuple[Host, ...] = ()
        self._capacities: Mapping[str, Mapping[str, str]] = {}
        self._reservation_ids: list[str] = []
        self._reservations: tuple[Reservation, ...] = ()
        self._details: Mapping[str, Details] = {}
        self._queued: list[Query] = []
        self._errors: dict[Query, str] = {}
        self._configured_at = time.monotonic()

    @cached_property
    def flavour(self) -> str:
        return flavour()

    @cached_property
    def may_use_qconf(self) -> bool:
        """Returns whether qconf works on this host, and reads the consumables if it does.

        Some versions refuse qconf on a host that may only submit, as login nodes often are.
        """
        _ = self.flavour  # raises where the qstat is another scheduler's
        try:
            self._read_consumables()
        except SourceError as error:
            if "admin host" not in str(error):
                raise
        return self._consumables is not None

    @property
    def consumables(self) -> site.Consumables:
        if not self.may_use_qconf and self._consumables is None:
            self.read()
        assert self._consumables
        return self._consumables

    def read(self, _query: None = None) -> Grid:
        first_time = not self._hosts
        with_remaining = [] if self.may_use_qconf else ["-F"]
        hosts, masters, remaining = parse_hosts(
            SGE_COMMANDS.output("qhost", "-xml", *with_remaining, "-q", "-j")
        )
        # '-s a' overrides any default in ~/.sge_qstat.
        listed = SGE_COMMANDS.output(
            "qstat", "-xml", "-f", "-r", "-ext", "-pri", "-s", "a", "-u", "*"
        )
        self._queue_due_queries(hosts)
        if has_details := first_time or not self._queued:
            self._run(self._read_details)
        if not self.may_use_qconf:
            names = (name for left in remaining.values() for name in left)
            self._consumables = site.inferred_consumables(
                names, self._kinds, *self._configured_resources
            )
        for query in self._queued[: None if first_time else 1]:
            self._run(query)
        if has_details:  # what failed is tried again, in turn with the details
            self._queued = [query for query in self._errors if query != self._read_details]
        jobs = parse_jobs(
            listed, self.consumables, masters, self._details, time.time(), self._capacities
        )
        if not self.may_use_qconf:
            self._capacities = implied_capacities(remaining, jobs.rows, self.consumables)
        hosts = self._with_capacities(hosts)
        warning = jobs.warning or next(iter(self._errors.values()), None)
        rows = with_priority_offsets(jobs.rows, self._priority_baseline)
        return Grid(rows, warning, hosts=hosts, missing=self._missing(hosts))

    def _queue_due_queries(self, hosts: tuple[Host, ...]) -> None:
        def reserved(listed: tuple[Host, ...]) -> set[tuple[str, int]]:
            slots = ((host.name, queue.slots_reserved) for host in listed for queue in host.queues)
            return {entry for entry in slots if entry[1]}

        due: list[Query] = []
        is_stale = time.monotonic() - self._configured_at > CONFIGURATION_EVERY_S
        if is_stale:
            self._configured_at = time.monotonic()
            due.append(self._read_consumables)
        if is_stale or {host.name for host in hosts} - {host.name for host in self._hosts}:
            due.append(self._read_capacities)
        due = due if self.may_use_qconf else []
        if not reserved(hosts):
            self._reservations = ()
        elif is_stale or reserved(hosts) != reserved(self._hosts):
            due += self._read_reservation_ids, self._read_reservations
        self._queued = [*(query for query in self._queued if query not in due), *due]
        self._hosts = hosts

    def _run(self, query: Query) -> None:
        """Runs a query, takes it off the queue, and records its error if it fails.

        After a failure only that query's figures are missing, and a warning says so.
        """
        if query in self._queued:
            self._queued.remove(query)
        try:
            query()
            self._errors.pop(query, None)
        except SourceError as error:
            self._errors[query] = str(error)

    def _read_consumables(self) -> None:
        self._consumables = site.parse_consumables(
            SGE_COMMANDS.output("qconf", "-sc"), *self._configured_resources
        )

    def _read_capacities(self) -> None:
        options = [word for host in self._hosts for word in ("-se", host.name)]
        self._capacities = site.parse_capacities(
            SGE_COMMANDS.output("qconf", *options, timeout_s=60)
        )

    def _read_reservation_ids(self) -> None:
        listed = SGE_COMMANDS.output("qrstat", "-xml", "-u", "*")
        self._reservation_ids = site.parse_reservation_ids(listed)

    def _read_reservations(self) -> None:
        self._reservations = ()
        if self._reservation_ids:
            text = SGE_COMMANDS.output("qrstat", "-xml", "-ar", ",".join(self._reservation_ids))
            self._reservations = site.parse_reservations(text, self.consumables)

    def _read_details(self) -> None:
        self._details = {}  # if this fails, old usage must not pass for new
        self._details = parse_details(SGE_COMMANDS.output("qstat", "-xml", "-j", "*", "-u", "*"))
        for details in self._details.values():
            self._kinds.update(details.consumables)

    def _with_capacities(self, hosts: tuple[Host, ...]) -> tuple[Host, ...]:
        on_host = defaultdict(list)
        for reservation in self._reservations:
            on_host[reservation.share.host].append(reservation)
        return tuple(
            with_capacity(
                host, self._capacities.get(host.name), self.consumables, tuple(on_host[host.name])
            )
            for host in hosts
        )

    def _missing(self, hosts: tuple[Host, ...]) -> tuple[str, ...]:
        if self._read_capacities in self._errors:
            return ()
        lacks = {
            "slots": any(host.slots_total is None for host in hosts),
            "memory": any(host.mem_total_bytes is None for host in hosts),
            "GPUs": self.consumables.gpu is None,
        }
        return tuple(name for name, lacking in lacks.items() if lacking)
