"""What the wheel bundles, and how each part is configured."""

from dataclasses import dataclass

# The programs are configured for a prefix that does not exist, so they read no settings of a system's LTTng.
PREFIX = "/nonexistent"
_LTTNG = ("--disable-man-pages", "--disable-static", f"--with-lttng-system-rundir={PREFIX}/run")


@dataclass(frozen=True)
class Component:
    name: str
    version: str
    licence: str  # of the parts that are bundled
    suite: str  # the Debian release that has this version
    package: str  # Debian's source package
    sha256: str  # of its upstream archive
    licence_files: tuple[str, ...]
    options: tuple[str, ...]
    folders: tuple[str, ...]  # to make and install
    used_in: str
    make_settings: tuple[str, ...] = ()


LIBURCU = Component(
    "liburcu",
    "0.15.2",
    "LGPL-2.1-or-later",
    "trixie",
    "liburcu",
    "59f36f2b8bda1b7620a7eced2634f26c549444818a8313025a3bb09c0766a61d",
    ("LICENSE.md", "LICENSES/LGPL-2.1-or-later.txt", "LICENSES/MIT.txt", "LICENSES/LicenseRef-Boehm-GC.txt"),
    ("--disable-static",),
    ("include", "src"),
    "lib/lttng/liburcu*",
)
POPT = Component(
    "popt",
    "1.19",
    "MIT",
    "trixie",
    "popt",
    "4cd0cd2963d0c4078f65949599d97135c15ee6c09cf3a36a9a1b2753025bb06b",
    ("COPYING",),
    ("--disable-shared", "--with-pic", "--disable-nls"),
    (".",),
    "LTTng's programs, statically",
)
LIBXML2 = Component(
    "libxml2",
    "2.9.14",
    "MIT",
    "trixie",
    "libxml2",
    "4fe913dec8b1ab89d13b489b419a8203176ea39e931eaa0d25b17eafb9c279e9",
    ("Copyright",),
    (
        *("--disable-shared", "--with-pic", "--with-minimum"),
        *(f"--with-{each}" for each in ("schemas", "writer", "tree", "sax1", "threads")),
        *(f"--without-{each}" for each in ("python", "zlib", "lzma", "icu")),
    ),
    (".",),
    "LTTng's programs and liblttng-ctl, statically",
)
LIBUNWIND = Component(
    "libunwind",
    "1.6.2",
    "MIT",
    "bookworm",
    "libunwind",
    "4a6aec666991fb45d0889c44aede8ad6eb108071c3554fcdff671f9c94794976",
    ("COPYING",),
    tuple(
        f"--disable-{each}"
        for each in (
            *("static", "tests", "documentation", "coredump", "ptrace", "setjmp"),
            *("minidebuginfo", "zlibdebuginfo", "cxx-exceptions"),
        )
    ),
    (".",),
    "lib/libunwind*",
    ("LIBCRTS=-lgcc",),  # loading libgcc_s would keep out a newer one that the program brings later
)
LTTNG_UST = Component(
    "lttng-ust",
    "2.13.9",
    "LGPL-2.1-only, MIT and BSD-3-Clause; liblttng-ust-ctl, which only LTTng's programs use, is GPL-2.0-only",
    "trixie",
    "ust",
    "2ad6d69a54a1d924c18a4aa7a233db104e3cc332bcdd240e196bf7adbed3f712",
    ("LICENSE", "LICENSES/LGPL-2.1", "LICENSES/MIT", "LICENSES/BSD-3-Clause", "LICENSES/GPL-2.0"),
    (*_LTTNG, "--disable-numa", "--disable-examples"),
    ("include", "src"),
    "lib/liblttng-ust* and lib/lttng/liblttng-ust*",
)
LTTNG_TOOLS = Component(
    "lttng-tools",
    "2.13.15",
    "GPL-2.0-only; liblttng-ctl is LGPL-2.1-only",
    "trixie",
    "ltt-control",
    "96ea42351ee112c19dad9fdc7aae93b583d9f1722b2175664a381d2d337703c4",
    ("LICENSE", "LICENSES/GPL-2.0", "LICENSES/LGPL-2.1", "LICENSES/MIT", "LICENSES/BSD-3-Clause"),
    (
        *_LTTNG,
        *("--without-kmod", "--disable-bin-lttng-relayd", "--disable-bin-lttng-crash", "--disable-extras"),
        "LIBS=-lm",  # for libxml2
    ),
    ("include", "src"),
    "lib/lttng/lttng*, lib/lttng/liblttng-ctl* and lib/lttng/session.xsd",
)

# In the order of building.
COMPONENTS = (LIBURCU, POPT, LIBXML2, LIBUNWIND, LTTNG_UST, LTTNG_TOOLS)
