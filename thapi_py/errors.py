"""The one kind of error that is the user's to fix."""


class ThapiError(Exception):
    """Its message is one line that names the cause and the cure. The commands exit with ``status``."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status
