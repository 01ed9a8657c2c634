"""Builds the bundled libraries and programs from their sources."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from wheel_build import private_lttng
from wheel_build.commands import WORK, run, say, sha256, step
from wheel_build.components import LTTNG_UST, PREFIX, Component
from wheel_build.elf import Elf
from wheel_build.sources import Download
from wheel_build.toolchain import CONDA_PACKAGES, Toolchain

# Debian's patches change some files' times, and the autotools are not needed to build from a release.
_NO_AUTOTOOLS = tuple(f"{each}=:" for each in ("ACLOCAL", "AUTOCONF", "AUTOHEADER", "AUTOMAKE"))
_HARDENING = "-fstack-protector-strong -D_FORTIFY_SOURCE=2"


@dataclass(frozen=True)
class Bundle:
    folder: Path

    @property
    def prefix(self) -> Path:
        return self.folder / f"root{PREFIX}"

    @property
    def patch(self) -> Path:
        return self.folder / "lttng-ust-thapi.patch"

    def tree(self, component: Component) -> Path:
        return self.folder / component.name

    def settings(self) -> dict[str, str]:
        """Returns the variables with which a build finds what has been installed here, and nothing else."""
        names = self.prefix / private_lttng.NAMES_HEADER
        return {
            "PKG_CONFIG_LIBDIR": f"{self.prefix}/lib/pkgconfig",
            "PKG_CONFIG_PATH": "",
            "PKG_CONFIG_SYSROOT_DIR": f"{self.folder}/root",
            "CPPFLAGS": f"-I{self.prefix}/include" + (f" -include {names}" if names.exists() else ""),
            "LDFLAGS": f"-L{self.prefix}/lib -Wl,-rpath-link,{self.prefix}/lib -Wl,-z,relro",
        }


def build(toolchain: Toolchain, downloads: list[Download]) -> Bundle:
    recipe = [Path(__file__).with_name(f"{each}.py") for each in ("bundle", "components", "private_lttng")]
    inputs = (CONDA_PACKAGES, *map(sha256, [*recipe, *(each.description for each in downloads)]))
    return Bundle(step("bundle", inputs, lambda folder: _build_all(toolchain, downloads, Bundle(folder))))


def _build_all(toolchain: Toolchain, downloads: list[Download], bundle: Bundle) -> None:
    for each in downloads:
        say(f"building {each.component.name} {each.component.version}")
        tree = bundle.tree(each.component)
        each.unpack(tree)
        if each.component == LTTNG_UST:
            symbols = _ust_symbols(toolchain, each, bundle)
            bundle.patch.write_text(private_lttng.apply(tree, symbols))
            (names := bundle.prefix / private_lttng.NAMES_HEADER).parent.mkdir(exist_ok=True)
            shutil.copy(tree / private_lttng.NAMES_HEADER, names)
        _make(toolchain, each.component, tree, bundle, "-O2", "install", f"DESTDIR={bundle.folder}/root")
        for notes in bundle.prefix.glob("lib/*.la"):  # they name the configured prefix
            notes.unlink()


def _ust_symbols(toolchain: Toolchain, download: Download, bundle: Bundle) -> set[str]:
    """Returns what an unchanged build of LTTng-UST exports into a traced process."""
    download.unpack(tree := bundle.folder / "unchanged")
    _make(toolchain, download.component, tree, bundle, "-O0")
    libraries = [next(tree.glob(f"src/lib/*/.libs/{each}.so")) for each in private_lttng.LIBRARIES]
    symbols = {name for each in libraries for name in Elf.read(toolchain, each).defined}
    shutil.rmtree(tree)
    return symbols


def _make(
    toolchain: Toolchain, component: Component, tree: Path, bundle: Bundle, level: str, *goal: str
) -> None:
    flags = f"{level} {_HARDENING if level != '-O0' else ''} -ffile-prefix-map={WORK}=."
    environment = toolchain.environment() | bundle.settings() | {"CFLAGS": flags}
    options = (f"--prefix={PREFIX}", "--disable-dependency-tracking", *component.options)
    run("./configure", *options, cwd=tree, env=environment)
    link = f"LDFLAGS={environment['LDFLAGS']} -release {private_lttng.RELEASE}"
    make = ("make", f"-j{len(os.sched_getaffinity(0))}", *_NO_AUTOTOOLS, *component.make_settings, link)
    for arguments in dict.fromkeys([(), goal]):
        for folder in component.folders:
            run(*make, *arguments, cwd=tree / folder, env=environment)
