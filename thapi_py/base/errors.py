"""``ThapiError``, the exception for problems that the user can fix."""

import errno
import signal

# The status that means "die of SIGINT". A shell shows 130 for exit(130) too, but only the signal stops its
# loop or script.
INTERRUPTED = -signal.SIGINT
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)  # a full disk, or a quota


class ThapiError(Exception):
    """An error whose one-line message names the cause and the cure. The commands exit with ``status``."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status
