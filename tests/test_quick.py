"""`scripts/test --quick` runs the tests that are marked ``quick``. They must reach every part."""

import pytest
from support import REPOSITORY

from thapi_py.registry import BACKENDS

pytestmark = pytest.mark.quick

TESTS = REPOSITORY / "tests"


def has_a_quick_test(*patterns):
    return any("pytest.mark.quick" in file.read_text() for each in patterns for file in TESTS.glob(each))


def test_every_package_has_a_quick_test():
    packages = [file.parent.name for file in REPOSITORY.glob("thapi_py/*/__init__.py")]
    assert "record" in packages
    assert [name for name in packages if not has_a_quick_test(f"{name}/**/test_*.py")] == []


@pytest.mark.parametrize("api", [backend.api for backend in BACKENDS if backend.api])
def test_every_backend_that_records_has_a_quick_test(api):
    assert has_a_quick_test(f"tracepoints/{api}/test_*.py", f"tracepoints/markers/test_{api}.py")
