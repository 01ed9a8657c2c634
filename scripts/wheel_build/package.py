"""Builds thapi-py against the bundle, and packs the two into a wheel."""

import os
import shutil
import tempfile
from pathlib import Path

from wheel_build import audit, notices, private_lttng
from wheel_build.bundle import Bundle
from wheel_build.commands import ROOT, WORK, run, say, step
from wheel_build.elf import Elf, elf_files
from wheel_build.sources import Download
from wheel_build.toolchain import PLATFORM, Toolchain

# The tracers' own alias of libomp names it on purpose, to reach the program's runtime.
_NOT_BUNDLED = "libomp.so.5"
_SWITCHES = ("THAPI_BUNDLED", "CMAKE_COMPILE_WARNING_AS_ERROR")
_PROGRAMS = ("bin/lttng", "bin/lttng-sessiond", "lib/lttng/libexec/lttng-consumerd")


def build(toolchain: Toolchain, bundle: Bundle, downloads: list[Download], out: Path) -> tuple[Path, Path]:
    """Returns the wheel and the sdist, which it puts into ``out``."""
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        work = Path(name)
        say("building thapi-py")
        _compile(toolchain, bundle, work)
        run(toolchain.python, "-m", "wheel", "unpack", "--dest", work / "tree", *work.glob("*.whl"))
        (tree,) = (work / "tree").iterdir()
        _add_bundle(toolchain, bundle, tree / "thapi_py")
        notices.add(bundle, downloads, next(tree.glob("*.dist-info")))
        audit.check(toolchain, tree, _NOT_BUNDLED)

        (packed := work / "packed").mkdir()
        run(toolchain.python, "-m", "wheel", "pack", "--dest-dir", packed, tree)
        # The audit has shown that there is nothing to copy in. This checks the policy, and gives the tag.
        repair = ("repair", "--plat", PLATFORM, "--only-plat", "--exclude", _NOT_BUNDLED)
        wheels = ("--wheel-dir", work / "tagged", *packed.iterdir())
        run(toolchain.python, "-m", "auditwheel", *repair, *wheels, env=toolchain.environment())
        out.mkdir(parents=True, exist_ok=True)
        (wheel,), (sdist,) = (work / "tagged").iterdir(), work.glob("*.tar.gz")
        return Path(shutil.move(wheel, out / wheel.name)), Path(shutil.move(sdist, out / sdist.name))


def _compile(toolchain: Toolchain, bundle: Bundle, out: Path) -> None:
    headers = f"-isystem {bundle.prefix}/include -include {bundle.prefix / private_lttng.NAMES_HEADER}"
    flags = f"{headers} -ffile-prefix-map={ROOT}=."
    environment = toolchain.environment() | bundle.settings() | {"CFLAGS": flags, "ASMFLAGS": flags}
    # CMake does not see a header change if the file is older than the objects.
    folder = step("cmake", (flags, bundle.patch.stat().st_mtime_ns), lambda _: None)
    options = [
        "--no-isolation",
        f"-Cbuild-dir={folder}",
        *(f"-Ccmake.define.{each}=ON" for each in _SWITCHES),
    ]
    for goal in ("--sdist", "--wheel"):
        run(toolchain.python, "-m", "build", goal, *options, "--outdir", out, ROOT, env=environment)


def _add_bundle(toolchain: Toolchain, bundle: Bundle, package: Path) -> None:
    """Puts the tracers' libraries beside them, and LTTng's programs with theirs into a subfolder."""
    libraries, programs = package / "lib", package / "lib" / "lttng"
    programs.mkdir()
    for name in (*_PROGRAMS, "share/xml/lttng/session.xsd"):
        shutil.copy(bundle.prefix / name, programs)

    def bring(names: list[str], folder: Path) -> None:
        """A wheel holds no links, so each file gets its soname."""
        for name in names:
            if f"-{private_lttng.RELEASE}.so" in name and not (folder / name).exists():
                shutil.copy(bundle.prefix / "lib" / name, folder)
                bring(Elf.read(toolchain, folder / name).needed, folder)

    for file in elf_files(package):
        bring(Elf.read(toolchain, file).needed, programs if file.parent == programs else libraries)
    for file in elf_files(package):
        run(toolchain.tool("strip"), "--strip-unneeded", file)
        place = os.path.relpath(programs if file.parent == programs else libraries, file.parent)
        toolchain.set_run_path(file, f"$ORIGIN/{place}".removesuffix("/."))
