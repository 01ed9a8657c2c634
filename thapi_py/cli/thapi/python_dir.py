"""``thapi python-dir``."""

from thapi_py.base.installation import PACKAGE_FOLDER
from thapi_py.cli import console


def python_dir() -> None:
    """Print a folder for PYTHONPATH, from which any Python can import thapi_py.region."""
    console.write(f"{PACKAGE_FOLDER.resolve() / 'regions' / 'loader'}\n")
