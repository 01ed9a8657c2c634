"""Installs the tools that build for glibc 2.28, whatever this machine's own libc is."""

import os
import platform
import re
import shutil
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from wheel_build.commands import ROOT, WORK, Failure, run, say, step

PLATFORM = "manylinux_2_28_x86_64"
CONDA_PACKAGES = ("sysroot_linux-64=2.28", "gxx_impl_linux-64=12", "make", "patchelf", "pkg-config")
_PYTHON = "python=3.11"  # the oldest that is supported. Debian's headers would need those of its own libc
_PYPI_PACKAGES = ("auditwheel>=6,<7", "build>=1", "wheel>=0.40", "cmake", "ninja")
_TRIPLET = "x86_64-conda-linux-gnu"
# All else is dropped, so that no module's headers or libraries get into the build.
_KEPT = re.compile(r"HOME|TMPDIR|SOURCE_DATE_EPOCH|PIP_.*|.*_PROXY|SSL_.*|.*_CA_BUNDLE", re.IGNORECASE)


@dataclass(frozen=True)
class Toolchain:
    prefix: Path
    python: Path  # has the tools that build and check a wheel

    @classmethod
    def install(cls) -> "Toolchain":
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise Failure("the wheel is built on Linux for x86-64; elsewhere, install from source")
        if not re.fullmatch(r"[\w/.+@~-]+", str(WORK), re.ASCII):
            raise Failure(f"autotools cannot build in {WORK}; use a clone with a plain path")
        conda = step("toolchain", CONDA_PACKAGES, _install_compiler)
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())
        tools = [*_PYPI_PACKAGES, *project["build-system"]["requires"]]
        python = step("python", (_PYTHON, tools), lambda folder: _install_python(folder, tools))
        return cls(conda / "prefix", python / "prefix" / "bin" / "python")

    def tool(self, name: str) -> Path:
        """Returns the path of the compiler or of one of binutils."""
        return self.prefix / "bin" / f"{_TRIPLET}-{name}"

    def environment(self) -> dict[str, str]:
        return {
            **{name: value for name, value in os.environ.items() if _KEPT.fullmatch(name)},
            "PATH": f"{self.prefix}/bin:{self.python.parent}:/usr/bin:/bin",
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
    say("installing a compiler for glibc 2.28")
    _create(folder / "prefix", *CONDA_PACKAGES)


def _install_python(folder: Path, tools: list[str]) -> None:
    _create(folder / "prefix", _PYTHON, "pip")
    run(folder / "prefix" / "bin" / "python", "-I", "-m", "pip", "install", "--quiet", *tools)


def _create(prefix: Path, *packages: str) -> None:
    if not (conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)):
        raise Failure("the toolchain comes from conda-forge; install micromamba, mamba or conda")
    channel = ("--override-channels", "--channel", "conda-forge")
    run(conda, "create", "--quiet", "--yes", "--prefix", prefix, *channel, *packages)
