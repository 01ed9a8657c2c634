"""Builds the stand-ins of fixtures/hip/rocm/, for the tests of HIP and of OpenMP."""

import functools
import shutil
from pathlib import Path

import pytest

HSA, REGISTER, SDK = "libhsa-runtime64.so.1", "librocprofiler-register.so.0", "librocprofiler-sdk.so"


@pytest.fixture(scope="session")
def rocm_folder(build, tmp_path_factory):
    """A folder with HSA, the register library, and the SDK of that major version, unless it is None."""

    def library(source, name, *flags):
        return build(f"hip/rocm/{source}.c", "-shared", "-fPIC", f"-Wl,-soname,{name}", *flags, name=name)

    @functools.cache
    def install(sdk):
        register = library("register", REGISTER)
        libraries = [register, library("hsa", HSA, register, "-Wl,-rpath,$ORIGIN")]
        if sdk is not None:
            libraries.append(library("sdk", SDK, f"-DSDK_MAJOR={sdk}", "-Wno-missing-field-initializers"))
        folder = tmp_path_factory.mktemp("rocm")
        for each in libraries:
            shutil.copy(each, folder)
        return Path(folder)

    return install
