"""Ctrl-C and its kin, for a command that has measurements to save before it exits."""

import signal
from typing import Self

_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")  # Windows lacks the last


class Interrupts:
    """For `with`. The first signal raises KeyboardInterrupt; a second one cannot spoil the save."""

    def __init__(self) -> None:
        self.exit_status = 0  # after a signal, 128 and its number, as in a shell
        self._held = False

    def __enter__(self) -> Self:
        numbers = [getattr(signal, name) for name in _SIGNALS if hasattr(signal, name)]
        heeded = [n for n in numbers if signal.getsignal(n) != signal.SIG_IGN]  # as under nohup
        self._before = {number: signal.signal(number, self._receive) for number in heeded}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def hold(self) -> None:
        """From here on, a signal only sets the exit status."""
        self._held = True

    def _receive(self, number: int, _: object) -> None:
        self.exit_status = self.exit_status or 128 + number
        if not self._held:
            self.hold()
            raise KeyboardInterrupt
