/* Keeps the log from which the supervisor learns how many spawned processes are missing, and whether to wait for
 * those that still run. thapi_py/record/spawns.py reads it. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tracer.h"

bool records_mpi;

static char *log_path;

__attribute__((constructor)) static void read_settings(void) {
  const char *home = thapi_setting("THAPI_LTTNG_HOME");
  if (home && asprintf(&log_path, "%s/spawns", home) < 0)
    log_path = NULL;
  records_mpi = !thapi_setting("THAPI_ONLY_SPAWNS");
}

/* A mapping keeps the lock until the process ends, and takes none of the program's descriptors. */
static void lock_for_life(int file) {
  void *page = flock(file, LOCK_SH) ? MAP_FAILED : mmap(NULL, 1, PROT_NONE, MAP_SHARED, file, 0);
  if (page != MAP_FAILED)
    madvise(page, 1, MADV_DONTFORK);
}

static void note(const char *what, int count, bool locks) {
  int saved_errno = errno, file = log_path ? open(log_path, O_RDWR | O_APPEND | O_CLOEXEC) : -1;
  if (file >= 0) {
    if (locks)
      lock_for_life(file);
    dprintf(file, "%s %d\n", what, count);
    close(file);
  }
  errno = saved_errno;
}

/* The spawn returns only once its processes are inside MPI_Init, so they hold the lock by then. */
void before_init(void) {
  if (thapi_was_spawned())
    note("arrived", 1, true);
  else
    note("unfinalized", 1, false);
}

void after_finalize(void) {
  if (!thapi_was_spawned())
    note("unfinalized", -1, false);
}

void note_spawned(int count) { note("started", count, false); }
