"""Runs a program on a real pty, and reads its screen as a terminal would."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time

import pyte


class Terminal:
    def __init__(self, argv, size=(80, 24), controlling=True, **options):
        self.master, self.slave = pty.openpty()
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        self.settings_before = termios.tcgetattr(self.slave)
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self.output = b""
        inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "LC_ALL")}
        env = inherited | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | options.pop("env", {})
        self.process = subprocess.Popen(
            argv, stdin=self.slave, stdout=self.slave, stderr=self.slave, env=env,
            start_new_session=True, preexec_fn=_take_terminal if controlling else None, **options,
        )  # fmt: skip

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.wait()
        finally:
            self.process.kill()
            self.hang_up()

    def read(self, timeout=0.05):
        while self.master is not None and select.select([self.master], [], [], timeout)[0]:
            data = os.read(self.master, 65536)
            self.output += data
            self._stream.feed(data)
            timeout = 0.002

    @property
    def text(self):
        lines = (self.screen.buffer[y] for y in range(self.screen.lines))
        return "\n".join(
            "".join(line[x].data for x in range(self.screen.columns)) for line in lines
        )

    def until(self, condition, timeout=60, awaited="it"):
        """A frame may arrive in parts, so what should be on screen is waited for, not asserted."""
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, f"waited for {awaited}:\n{self.text}"
            self.read()

    def sees(self, *texts, without=None, timeout=60):
        def shown():
            screen = self.text
            return all(text in screen for text in texts) and not (without and without in screen)

        self.until(shown, timeout, texts)
        return self.text

    def send(self, keys):
        os.write(self.master, keys.encode())

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
            os.close(self.slave)
            self.master = None

    def wait(self, timeout=10):
        deadline = time.monotonic() + timeout
        while self.process.poll() is None:
            assert time.monotonic() < deadline, "it did not end"
            self.read(0.01) if self.master else time.sleep(0.01)
        self.read()
        return self.process.returncode


def _take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
