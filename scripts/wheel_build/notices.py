"""Gives the wheel the notices of what it bundles, and saves the sources that it was built from."""

import shutil
import tarfile
from pathlib import Path

from wheel_build.bundle import Bundle
from wheel_build.commands import sha256
from wheel_build.components import LTTNG_UST
from wheel_build.sources import Download

_INTRODUCTION = """\
Software that this wheel bundles
================================

thapi-py itself is under the BSD-3-Clause licence in LICENSE. Each part below keeps its own licence. The
folder of its name under bundled/ has the licence texts, and its copyright notices as Debian lists them.

{sources}, which is published with this wheel, has the complete source of each part,
and the source of thapi-py with the script that built them all: scripts/build-wheel.

thapi-py runs the GPL programs only as separate processes. It links the LGPL libraries dynamically, so you can
replace them. Paths are from the thapi_py package.
"""
_BUNDLED_LICENCES = b" AND GPL-2.0-only AND LGPL-2.1-only AND LGPL-2.1-or-later AND MIT"
_CHANGES = "Changed: {patch} gives it names and settings of its own; see docs/internals/wheel.md\n"


def _sources_name(distribution: str) -> str:
    return f"{distribution}-wheel-sources.tar"


def add(bundle: Bundle, downloads: list[Download], dist_info: Path) -> None:
    folder = dist_info / "licenses"
    text = _INTRODUCTION.format(sources=_sources_name(dist_info.stem))
    for each in downloads:
        part = each.component
        text += (
            f"\n{part.name} {part.version}\nLicence: {part.licence}\nIn: {part.used_in}\n"
            f"Source: Debian's {part.package} {each.debian_version}, with its patches\n"
            f"SHA-256 of {each.description.name}: {sha256(each.description)}\n"
        )
        text += _CHANGES.format(patch=bundle.patch.name) if part == LTTNG_UST else ""
        for name in (*part.licence_files, "debian/copyright"):
            (copy := folder / "bundled" / part.name / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(bundle.tree(part) / name, copy)
    (folder / "NOTICES").write_text(text)

    added = sorted(each for each in folder.rglob("*") if each.is_file() and each != folder / "LICENSE")
    fields = "".join(f"License-File: {each.relative_to(folder)}\n" for each in added)
    metadata, own = dist_info / "METADATA", b"License-File: LICENSE\n"
    described = metadata.read_bytes().replace(own, own + fields.encode(), 1)
    licence = b"License-Expression: BSD-3-Clause"
    metadata.write_bytes(described.replace(licence, licence + _BUNDLED_LICENCES, 1))


def save_sources(bundle: Bundle, downloads: list[Download], sdist: Path) -> Path:
    """Returns the archive, which it puts beside the sdist."""
    path = sdist.with_name(_sources_name(sdist.name.removesuffix(".tar.gz")))
    files = {sdist.name: sdist, f"{LTTNG_UST.name}/{bundle.patch.name}": bundle.patch}
    files |= {
        f"{each.component.name}/{file.name}": file for each in downloads for file in each.folder.iterdir()
    }
    with tarfile.open(path, "w") as archive:
        for name, file in sorted(files.items()):
            archive.add(file, f"{path.stem}/{name}")
    return path
