"""Builds the stand-ins of fixtures/hip/rocm/, for the tests of HIP and of OpenMP."""

import shutil

HSA, REGISTER, SDK = "libhsa-runtime64.so.1", "librocprofiler-register.so.0", "librocprofiler-sdk.so"


def install(build, folder, sdk):
    """Puts there HSA, the register library, and the SDK of that major version, unless it is None."""

    def library(source, name, *flags):
        built = build(f"hip/rocm/{source}.c", "-shared", "-fPIC", f"-Wl,-soname,{name}", *flags, name=name)
        shutil.copy(built, folder)
        return built

    library("hsa", HSA, library("register", REGISTER), "-Wl,-rpath,$ORIGIN")
    if sdk is not None:
        library("sdk", SDK, f"-DSDK_MAJOR={sdk}", "-Wno-missing-field-initializers")
