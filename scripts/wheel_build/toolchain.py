"""Installs the tools that build for glibc 2.28, whatever this machine's own libc is."""

import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from wheel_build.commands import WORK, Failure, run, say, step

PLATFORM = "manylinux_2_28_x86_64"
CONDA_PACKAGES = ("sysroot_linux-64=2.28", "gxx_impl_linux-64=12", "make", "patchelf", "pkg-config")
_PYPI_PACKAGES = ("auditwheel>=6,<7", "build>=1", "wheel>=0.40")
_TRIPLET = "x86_64-conda-linux-gnu"
# All else is dropped, so that no module's headers or libraries get into the build.
_KEPT = re.compile(r"HOME|TMPDIR|SOURCE_DATE_EPOCH|PIP_.*|.*_PROXY|SSL_.*|.*_CA_BUNDLE", re.IGNORECASE)


@dataclass(frozen=True)
class Toolchain:
    prefix: Path
    python: Path  # has auditwheel, build and wheel

    @classmethod
    def install(cls) -> "Toolchain":
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise Failure("the wheel is built on Linux for x86-64; elsewhere, install from source")
        if not re.fullmatch(r"[\w/.+@~-]+", str(WORK), re.ASCII):
            raise Failure(f"autotools cannot build in {WORK}; use a clone with a plain path")
        conda = step("toolchain", CONDA_PACKAGES, _install_compiler)
        venv = step("venv", (_PYPI_PACKAGES, sys.executable), _install_python_tools)
        return cls(conda / "prefix", venv / "bin" / "python")

    def tool(self, name: str) -> Path:
        """Returns the path of the compiler or of one of binutils."""
        return self.prefix / "bin" / f"{_TRIPLET}-{name}"

    def environment(self) -> dict[str, str]:
        return {
            **{name: value for name, value in os.environ.items() if _KEPT.fullmatch(name)},
            "PATH": f"{self.prefix}/bin:/usr/bin:/bin",
            "LC_ALL": "C.UTF-8",
            "PKG_CONFIG": f"{self.prefix}/bin/pkg-config.bin",  # its wrapper would search the system too
            "CC": str(self.tool("gcc")),
            "CXX": str(self.tool("g++")),  # only for the configure scripts
            **{name.upper(): str(self.tool(name)) for name in ("ar", "nm", "ranlib", "strip")},
        }

    def set_run_path(self, file: Path, run_path: str) -> None:
        """Replaces the run path, in which the compiler names its own folder."""
        run(self.prefix / "bin" / "patchelf", "--force-rpath", "--set-rpath", run_path, file)


def _install_compiler(folder: Path) -> None:
    if not (conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)):
        raise Failure("the toolchain comes from conda-forge; install micromamba, mamba or conda")
    say("installing a compiler for glibc 2.28")
    channel = ("--override-channels", "--channel", "conda-forge")
    run(conda, "create", "--quiet", "--yes", "--prefix", folder / "prefix", *channel, *CONDA_PACKAGES)


def _install_python_tools(folder: Path) -> None:
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "python", "-m", "pip", "install", "--quiet", *_PYPI_PACKAGES)
