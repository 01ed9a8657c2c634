"""Imports thapi_py into a Python that it was not installed for. ``thapi python-dir`` prints this folder.

The folder that holds the package cannot serve, since its other packages would hide the program's own.
"""

import importlib.util
import os
import sys

_NEEDED_FOR_ALL = (3, 11)
__path__ = [os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))]

if sys.version_info >= _NEEDED_FOR_ALL:
    _spec = importlib.util.spec_from_file_location(__name__, os.path.join(__path__[0], "__init__.py"))
    assert _spec and _spec.loader
    sys.modules[__name__] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[__name__])
else:
    from thapi_py.regions.marks import region, start, stop

    __all__ = ["region", "start", "stop"]
