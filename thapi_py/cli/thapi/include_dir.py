"""``thapi include-dir``."""

from thapi_py.base.installation import PACKAGE_FOLDER
from thapi_py.cli import console


def include_dir() -> None:
    """Print the folder of thapi.h, for a C compiler's -I."""
    console.write(f"{PACKAGE_FOLDER.resolve() / 'include'}\n")
