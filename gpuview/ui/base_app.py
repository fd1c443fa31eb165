"""Changes to Textual's App: keys are handled strictly in order, and bugs show no variables."""

import asyncio
import traceback
from collections.abc import Iterable
from itertools import dropwhile
from typing import TypeVar

from rich.text import Text
from textual import events
from textual.app import App
from textual.dom import DOMNode
from textual.message_pump import MessagePump
from textual.widget import Widget
from textual.worker import WorkerFailed

from gpuview.model.failures import describe_failure, limit_reached
from gpuview.ui.driver import ThriftyDriver

T = TypeVar("T")


class _Crash(Exception):
    """Wraps an exception so that Textual reports it without local variables.

    Textual prints an exception that has a `__rich__` method as it renders itself.
    """

    def __init__(self, cause: BaseException) -> None:
        super().__init__(describe_failure(cause))
        self.__cause__ = cause
        frames = () if limit_reached(cause) else traceback.format_tb(cause.__traceback__)
        self._frames = "".join(frames)

    def __rich__(self) -> Text:
        return Text(f"{self._frames}{self}")


class BaseApp(App[T]):
    def __init__(self) -> None:
        super().__init__(driver_class=ThriftyDriver)
        self.bugs: list[str] = []
        self.unhandled_input = 0
        self._typed: asyncio.Queue[events.Key | events.Paste] = asyncio.Queue()

    def on_mount(self) -> None:
        self.run_worker(self._handle_typed_input(), "keys")

    def refresh_css(self, animate: bool = True) -> None:
        """Refreshes the CSS, or only sets its variables while there is no screen to style.

        Otherwise, setting the first theme would have all CSS parsed twice.
        """
        if self.screen_stack:
            super().refresh_css(animate)
        else:
            self.stylesheet.set_variables(self.get_css_variables())

    def write_to_terminal(self, sequence: str) -> None:
        """Sends an escape sequence to the terminal between frames.

        It uses the private driver, since Textual has no public way to do this.
        """
        if self._driver and not self.is_headless:
            self._driver.write(sequence)

    def record_bug(self, description: str) -> None:
        self.bugs = [*self.bugs[-9:], description]

    def notify_bug(self, description: str) -> None:
        self.record_bug(description)
        self.notify(description, severity="error", markup=False)

    def _handle_exception(self, error: Exception) -> None:
        """Reports a crash without local variables, which may hold other users' command lines.

        Textual's crash report shows them, and has no public hook or setting to prevent that. A test
        fails if this private method is no longer called.
        """
        super()._handle_exception(_Crash(error.error if isinstance(error, WorkerFailed) else error))

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.unhandled_input += 1
            self._typed.put_nowait(event)
        else:
            await super().on_event(event)

    async def _handle_typed_input(self) -> None:
        """Handles keys and pastes one at a time, each only after the one before has taken effect.

        Over a slow link, keys arrive in bursts. Textual would send them all to the widget that has
        the focus now, so the letters typed after a / would reach the table as commands.
        """
        while True:
            event = await self._typed.get()
            handlers = self._focus_path()
            if not (isinstance(event, events.Key) and await self._run_binding(event.key)):
                await super().on_event(event)
            # Messages only bubble up, so nothing below the first node with one is waited for.
            await _process_messages(dropwhile(lambda node: not node.message_queue_size, handlers))
            while handlers != self._focus_path():  # the key has opened or closed something
                handlers = self._focus_path()
                await _process_messages(handlers)
            self.unhandled_input -= 1

    async def _run_binding(self, key: str) -> bool:
        """Runs the key's action, and returns whether the key was handled.

        A bug in the action is shown as a notification, and the app goes on.
        """
        active = self.screen.active_bindings.get(key)
        try:
            return bool(active and await self.run_action(active.binding.action, active.node))
        except Exception as error:
            self.notify_bug(describe_failure(error))
            return True

    def _focus_path(self) -> list[DOMNode]:
        """Returns the nodes from the focused widget up to the app, in the order messages bubble."""
        return (self.focused or self.screen).ancestors_with_self if self.screen_stack else []


async def _process_messages(nodes: Iterable[MessagePump]) -> None:
    """Waits until each node in turn has handled the messages that it has now, or is removed."""
    for node in nodes:
        handled = _Handled()
        if node.post_message(events.Callback(handled.resolve)):
            removed = [node.task] if isinstance(node, Widget) else []
            await asyncio.wait([handled, *removed], return_when=asyncio.FIRST_COMPLETED)


class _Handled(asyncio.Future[None]):
    def resolve(self) -> None:
        """Completes the future.

        It is a method because Textual inspects a method's signature only once, but a partial's at
        every call.
        """
        self.set_result(None)
