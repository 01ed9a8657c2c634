/* Loads libunwind where the program cannot see it: it also exports _Unwind_RaiseException, and would take over C++
 * exceptions. */
#include "unwinder.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <limits.h>
#include <stdarg.h>

#include "peek.h"
#include "runtime.h"

static int (*fast_backtrace)(void **, int);

/* ---- libunwind tests an address by writing from it to a pipe, which it opens for good. A program that closed those
 * descriptors would have its own files read and written. So the pipe is make-believe. */

enum { NO_PIPE = INT_MAX };

static int open_no_pipe(int ends[2], int flags) {
  (void)flags;
  ends[0] = ends[1] = NO_PIPE;
  return 0;
}

static ssize_t read_no_pipe(int file, void *buffer, size_t size) {
  return file == NO_PIPE ? 1 : syscall(SYS_read, file, buffer, size);
}

static long write_no_pipe(long number, ...) {
  long a[6];
  va_list arguments;
  va_start(arguments, number);
  for (int i = 0; i < 6; i++)
    a[i] = va_arg(arguments, long);
  va_end(arguments);
  if (number == SYS_write && (int)a[0] == NO_PIPE)
    return is_page_readable(a[1]) ? 1 : -1;
  return syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

/* ---- A child would inherit the locks that another thread's unwinding holds, so a fork waits for that. */

#define UNLOCKED (pthread_rwlock_t) PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
static pthread_rwlock_t unwinding = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static __thread bool holds_for_fork;

/* Not for good: that thread may be waiting for the dynamic linker's lock, and this one may have it. */
static void before_fork(void) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += 2;
  holds_for_fork = !pthread_rwlock_timedwrlock(&unwinding, &deadline);
}

static void after_fork_in_parent(void) {
  if (holds_for_fork)
    pthread_rwlock_unlock(&unwinding);
  holds_for_fork = false;
}

static void after_fork_in_child(void) {
  unwinding = UNLOCKED;
  holds_for_fork = false;
}

int unwind(void **return_addresses, int most, bool may_be_stale) {
  bool is_locked = !holds_for_fork && !pthread_rwlock_rdlock(&unwinding);
  int count = (fast_backtrace && !may_be_stale ? fast_backtrace : backtrace)(return_addresses, most);
  if (is_locked)
    pthread_rwlock_unlock(&unwinding);
  return count;
}

void load_unwinder(void) {
  void *library = *LIBUNWIND_PATH ? thapi_open_privately(LIBUNWIND_PATH) : NULL, *frame;
  if (library && (fast_backtrace = (int (*)(void **, int))dlsym(library, "unw_backtrace"))) {
    thapi_redirect((void *)fast_backtrace, "pipe2", (void *)open_no_pipe);
    thapi_redirect((void *)fast_backtrace, "read", (void *)read_no_pipe);
    thapi_redirect((void *)fast_backtrace, "syscall", (void *)write_no_pipe);
  }
  dlerror();
  backtrace(&frame, 1); /* the first call loads libgcc */
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
