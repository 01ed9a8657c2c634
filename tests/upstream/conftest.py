import pytest
from support import messages


@pytest.fixture
def reports(replay, upstream):
    """Gives our report of one of upstream's recordings, and that file of upstream's own reports."""

    def run(name, flags, file, said=()):
        done = replay(*flags, upstream(name) / "trace")
        assert messages(done.stderr) == list(said)
        return done.stdout, (upstream(name) / file).read_text()

    return run
