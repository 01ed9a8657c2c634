/* Flushes the tracers on _exit, which skips the exit handlers. Python's worker processes end that way. */
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libraries.h"

void (*thapi_before_exit)(void);

static void (*next_exit)(int);

/* Not at the first use, which may be in a signal handler or after vfork. */
__attribute__((constructor)) static void find_next_exit(void) {
  next_exit = find_global("_exit");
  dlerror();
}

THAPI_PUBLIC void _exit(int status) {
  void (*before)(void) = __atomic_load_n(&thapi_before_exit, __ATOMIC_ACQUIRE);
  if (before)
    before();
  if (next_exit)
    next_exit(status);
  for (;;)
    syscall(SYS_exit_group, status);
}

THAPI_PUBLIC void _Exit(int status) { _exit(status); }
