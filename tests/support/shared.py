"""What is made once for a whole run of the tests, however many xdist workers it has."""

import fcntl
import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SharedFolder:
    path: Path

    def once(self, key, make):
        """Returns a folder that ``make(folder)`` has filled, in this process or in another.

        ``key`` is a sequence of all that the content depends on. No test may change the folder. If ``make``
        fails, the next test that asks tries again, and so gets the error too.
        """
        words = b"\0".join(os.fsencode(str(each)) for each in key)
        folder = self.path / hashlib.sha256(words).hexdigest()[:12]
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.with_suffix(".made").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                folder.with_suffix(".made").touch()
        return folder
