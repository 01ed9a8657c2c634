import subprocess

from support import REPOSITORY

RUNTIME = REPOSITORY / "tracepoints" / "runtime"


def test_an_owners_end_frees_its_own_blocks_in_that_table(build):
    includes = f"-I{RUNTIME}", f"-I{RUNTIME.parent / 'preload'}"
    program = build("process/allocations.c", RUNTIME / "tables.c", *includes)
    wrong, freed_with_owner = map(int, subprocess.check_output([program]).split())
    assert wrong == 0
    assert freed_with_owner > 1000
