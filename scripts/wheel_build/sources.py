"""Downloads Debian's source packages, from the mirror that this machine's apt uses."""

import re
from dataclasses import dataclass
from pathlib import Path

from wheel_build.commands import Failure, run, say, sha256, step
from wheel_build.components import COMPONENTS, Component

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


@dataclass(frozen=True)
class Download:
    component: Component
    folder: Path

    @property
    def description(self) -> Path:
        return next(self.folder.glob("*.dsc"))

    @property
    def debian_version(self) -> str:
        return self.description.stem.partition("_")[2]

    def unpack(self, folder: Path) -> None:
        """Makes ``folder``, with Debian's patches applied."""
        run("dpkg-source", "--no-copy", "--extract", self.description, folder)


def download() -> list[Download]:
    folder = step("sources", [(each.suite, each.package, each.sha256) for each in COMPONENTS], _download)
    return [Download(each, folder / each.name) for each in COMPONENTS]


def _download(folder: Path) -> None:
    say("downloading the sources")
    state = folder / "apt"
    for name in ("lists/partial", "cache/archives/partial", "parts"):
        (state / name).mkdir(parents=True)
    # apt keeps its lists here, so that this needs no root and leaves the system's alone.
    settings = state / "apt.conf"
    settings.write_text(
        f'Dir::State::Lists "{state}/lists"; Dir::Cache "{state}/cache"; Debug::NoLocking "true";\n'
        + "".join(
            f"#clear APT::Update::{each};\n" for each in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
        )
    )
    apt = ("apt-get", "-qq", "-c", settings)
    run(*apt, "update")
    mirrors = run(*apt, "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian").split()
    if not mirrors:
        raise Failure("apt knows no mirror of Debian; build the wheel on Debian 12 or later")
    suites = sorted({each.suite for each in COMPONENTS})
    (state / "sources.list").write_text(
        "".join(f"deb-src [signed-by={_KEYRING}] {mirrors[0]} {suite} main\n" for suite in suites)
    )
    with settings.open("a") as file:
        file.write(f'Dir::Etc::SourceList "{state}/sources.list"; Dir::Etc::SourceParts "{state}/parts";\n')
    run(*apt, "update")
    for each in COMPONENTS:
        (own := folder / each.name).mkdir()
        run(*apt, "source", "--download-only", "--only-source", f"{each.package}/{each.suite}", cwd=own)
        upstream = [file for file in own.iterdir() if re.search(r"\.orig\.tar\.\w+$", file.name)]
        if list(map(sha256, upstream)) != [each.sha256]:
            raise Failure(
                f"Debian's {each.package} in {each.suite} is no longer {each.name} {each.version}; "
                "update scripts/wheel_build/components.py"
            )
