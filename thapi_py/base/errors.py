"""The one kind of error that is the user's to fix."""

import signal

# As a status: die of SIGINT. A shell shows 130 either way, but only this stops its loop or script.
INTERRUPTED = -signal.SIGINT


class ThapiError(Exception):
    """Its message is one line that names the cause and the cure. The commands exit with ``status``."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status
