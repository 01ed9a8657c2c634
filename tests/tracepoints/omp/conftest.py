import subprocess
from pathlib import Path

import pytest
from support import FIXTURES, INCLUDE
from support.rocm_stand_in import rocm_folder  # noqa: F401


@pytest.fixture(scope="session")
def llvm():
    """clang's own folder, which has include/omp-tools.h."""
    return Path(subprocess.check_output(["clang-19", "-print-resource-dir"], text=True).strip())


@pytest.fixture(scope="session")
def libraries(llvm):
    """The folder with libomptarget and the unversioned libomp.so."""
    return llvm.parent.parent


@pytest.fixture(scope="session")
def clang(scratch, libraries):
    """Builds offload.c. Its run path has libomptarget alone, which therefore cannot find libomp.so."""
    run_path = scratch / "offload_library"
    run_path.mkdir()
    for library in libraries.glob("libomptarget.so.*"):
        (run_path / library.name).symlink_to(library)

    def compile_(name, *flags):
        binary = scratch / name
        offload = ["-fopenmp", "-fopenmp-targets=x86_64-pc-linux-gnu", f"-Wl,-rpath,{run_path}"]
        source = FIXTURES / "omp" / "offload.c"
        subprocess.run(["clang-19", "-Wall", "-Werror", *offload, source, "-o", binary, *flags], check=True)
        return str(binary)

    return compile_


@pytest.fixture(scope="session")
def offload(clang):
    return clang("offload")


@pytest.fixture(scope="session")
def with_ompt(build, llvm):
    """Builds a file of fixtures/omp/ against the real omp-tools.h."""
    return lambda name, *flags: build(f"omp/{name}.c", "-idirafter", llvm / "include", *flags)


@pytest.fixture
def own_tool(with_ompt):
    return with_ompt("own_tool", "-shared", "-fPIC")


@pytest.fixture
def stand_in(with_ompt):
    return with_ompt("stand_in", INCLUDE, "-lOpenCL")
