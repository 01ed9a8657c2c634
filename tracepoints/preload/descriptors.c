/* Keeps LTTng's descriptors out of the program's way.
 *
 * LTTng goes on using a number that the program has closed. Once that is reused, it writes its wake-ups
 * into the program's file, and closes it at a fork. So its descriptors move to high numbers, where the
 * program's calls cannot close them.
 *
 * LTTng tells its own tracker of each one, and we stand in for that. Calling the real one as well would
 * take a lookup from LTTng's threads, for which a constructor waits with the loader's lock held. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libraries.h"

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

enum { FIRST_CHOICE = 512, LIMIT = 1 << 16 };

static bool kept[LIMIT];
static unsigned past_kept; /* LTTng adds under a lock of its own */

static bool is_kept(unsigned descriptor) {
  return descriptor < LIMIT && __atomic_load_n(&kept[descriptor], __ATOMIC_RELAXED);
}

static int (*next_close)(int);
static int (*next_close_range)(unsigned, unsigned, int);
static void (*next_closefrom)(int);

/* Not at the first use, which may be in a signal handler or after vfork. */
__attribute__((constructor)) void find_next_closes(void) {
  next_close = find_global("close");
  next_close_range = find_global("close_range");
  next_closefrom = find_global("closefrom");
  dlerror();
}

/* The user's own preload has no business with these. */
static int close_unseen(int descriptor) { return syscall(SYS_close, descriptor); }

static int really_close(int descriptor) {
  if (!next_close) /* another library's constructor has come before ours */
    next_close = find_global("close");
  return next_close(descriptor);
}

static int really_close_range(unsigned first, unsigned last, int flags) {
  return next_close_range ? next_close_range(first, last, flags) : syscall(SYS_close_range, first, last, flags);
}

THAPI_PUBLIC int lttng_ust_add_fd_to_tracker(int descriptor) {
  struct rlimit files;
  bool is_tight = !getrlimit(RLIMIT_NOFILE, &files) && files.rlim_cur / 2 < FIRST_CHOICE;
  int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, is_tight ? (int)(files.rlim_cur / 2) : FIRST_CHOICE);
  if (moved < 0 && (moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) < 0)
    return -errno;
  if (moved < LIMIT) {
    __atomic_store_n(&kept[moved], true, __ATOMIC_RELAXED);
    if ((unsigned)moved >= past_kept)
      __atomic_store_n(&past_kept, moved + 1, __ATOMIC_RELAXED);
  }
  close_unseen(descriptor);
  return moved;
}

/* LTTng calls this once its own close, which we cannot tell from the program's, has succeeded. */
THAPI_PUBLIC void lttng_ust_delete_fd_from_tracker(int descriptor) {
  if (is_kept(descriptor)) {
    __atomic_store_n(&kept[descriptor], false, __ATOMIC_RELAXED);
    close_unseen(descriptor);
  }
}

THAPI_PUBLIC int close(int descriptor) { return is_kept(descriptor) ? 0 : really_close(descriptor); }

THAPI_PUBLIC int close_range(unsigned first, unsigned last, int flags) {
  unsigned end = __atomic_load_n(&past_kept, __ATOMIC_RELAXED);
  for (unsigned at = first; at < end && at <= last; at++) {
    if (!is_kept(at))
      continue;
    if (first < at && really_close_range(first, at - 1, flags))
      return -1;
    if (at == last)
      return 0;
    first = at + 1;
  }
  return really_close_range(first, last, flags);
}

THAPI_PUBLIC void closefrom(int first) {
  int end = __atomic_load_n(&past_kept, __ATOMIC_RELAXED), saved_errno = errno;
  for (first = first < 0 ? 0 : first; first < end; first++)
    close(first);
  if (next_closefrom)
    next_closefrom(first);
  else if (really_close_range(first, ~0u, 0))
    for (long most = sysconf(_SC_OPEN_MAX); first < most; first++)
      really_close(first);
  errno = saved_errno;
}
