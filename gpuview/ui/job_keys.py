"""The keys that act on the current job of any full screen. Screens are imported on first use."""

import shlex
from contextlib import nullcontext

from gpuview.model import roles
from gpuview.model.backend import Actions
from gpuview.model.job import FAILED_STATES
from gpuview.schedulers.dialects import DIALECTS
from gpuview.text.cells import cell
from gpuview.ui.base_app import BaseApp
from gpuview.ui.screens.base import FullScreen
from gpuview.views.jobs.again import failed_runs
from gpuview.views.jobs.array_page import tasks_of
from gpuview.views.jobs.requests import may_read_log
from gpuview.views.jobs.watch import can_watch, shell_command

_ACTIONS = (
    "open_job",
    "act",
    "open_script",
    "open_shell",
    "open_log",
    "watch_job",
    "open_where",
    "open_curves",
    "run_again",
)


class AppWithJobKeys(BaseApp[str]):
    def __init__(self, actions: Actions | None) -> None:
        super().__init__()
        self._actions = actions
        self._may_probe = False

    @property
    def _full_screen(self) -> FullScreen:
        """Returns the top screen. `check_action` has made sure that it is not a popup."""
        assert isinstance(self.screen, FullScreen)
        return self.screen

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action not in _ACTIONS:
            return True
        if not isinstance(screen := self.screen, FullScreen):
            return False
        job = screen.job
        state = screen.state
        match action:
            case "open_job":
                return bool(screen.job_row) and not screen.is_a_jobs_page
            case "act":
                return screen.is_a_jobs_page and not state.settings.read_only
            case "open_script":
                return bool(job and state.snapshots.of(roles.JOB_SCRIPT, scheduler=job.scheduler))
            case "open_shell":
                return shell_command(job, state) is not None
            case "open_where":
                return screen.subject_of_a_look is not None
            case "open_curves":
                return bool(job and may_read_log(job, state)) and not screen.shows_curves
            case "run_again":
                is_mine = job and job.user == state.me and DIALECTS[job.scheduler].can_plan
                has_failed = screen.job_row and failed_runs(screen.job_row)
                return bool(is_mine and has_failed) and not state.settings.read_only
            case "watch_job":
                return job is not None and can_watch(job, state)
        return job is not None

    async def action_open_job(self) -> None:
        from gpuview.ui.screens.details import job_screen

        screen = self._full_screen
        if row := screen.job_row:
            await self.push_screen(job_screen(screen.state, row))

    async def action_open_log(self) -> None:
        from gpuview.ui.screens.log import LogScreen

        screen = self._full_screen
        if job := screen.job:
            await self.push_screen(LogScreen(screen.state, job))

    def action_act(self) -> None:
        from gpuview.ui.job_actions import JobDialogs

        screen = self._full_screen
        if row := screen.job_row:
            JobDialogs(screen, [row], screen.state).open()

    async def action_open_script(self) -> None:
        from gpuview.ui.screens.script import ScriptScreen

        screen = self._full_screen
        if (row := screen.job_row) and (job := screen.job):
            failed = [task.job for task in row.members if task.job.state in FAILED_STATES]
            to_rerun = failed if row.members else [job] if job.has_ended else []
            await self.push_screen(ScriptScreen(screen.state, job, to_rerun))

    def action_open_shell(self) -> None:
        from gpuview.ui.actions import show_outcomes
        from gpuview.ui.dialogs.confirm import Confirm

        screen = self._full_screen
        job, state, actions = screen.job, screen.state, self._actions
        if job and screen.suspect_node in job.nodes:
            job = job._replace(batch_host=screen.suspect_node)
        if not (job and actions and (command := shell_command(job, state))):
            return

        def open_shell(allowed: bool | None) -> None:
            if allowed:
                with nullcontext() if state.demo else self.suspend():
                    outcomes = actions.shell(job)
                show_outcomes(self, outcomes)

        lines = [
            cell("It is a step in the job's accounting."),
            cell(f"$ {shlex.join(command)}", "dim"),
        ]
        self.push_screen(Confirm(f"Open a shell in job {job.id}?", lines), open_shell)

    async def action_open_where(self) -> None:
        from gpuview.ui.screens.where import WhereScreen

        screen = self._full_screen
        if (subject := screen.subject_of_a_look) is not None:
            await self.push_screen(WhereScreen(screen.state, subject))

    async def action_open_curves(self) -> None:
        from gpuview.ui.screens.runs import CurvesScreen

        screen = self._full_screen
        if row := screen.job_row:
            await self.push_screen(
                CurvesScreen(screen.state, row.members or [row], row, row.metric)
            )

    async def action_run_again(self) -> None:
        from gpuview.ui.screens.again import AgainScreen

        screen = self._full_screen
        if row := screen.job_row:
            tasks = tasks_of(row, screen.state) if row.members else ()
            await self.push_screen(AgainScreen(screen.state, failed_runs(row, tasks)))

    def action_watch_job(self) -> None:
        from gpuview.ui.screens.watch import WatchScreen, probe_question

        screen = self._full_screen
        if not (job := screen.job):
            return

        def watch(allowed: bool | None) -> None:
            if allowed:
                self._may_probe = True
                self.push_screen(WatchScreen(screen.state, job))

        if self._may_probe:
            watch(True)
        else:
            self.push_screen(probe_question(job), watch)
