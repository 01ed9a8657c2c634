/* Loads libunwind where the program cannot see it: it also exports _Unwind_RaiseException, and would take over C++
 * exceptions. */
#include "unwinder.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#define UNW_LOCAL_ONLY
#include <libunwind.h>

#include "peek.h"
#include "python.h"
#include "runtime.h"

/* Most of these names are macros, for symbols with the architecture in them. */
#define FUNCTIONS(EACH) EACH(unw_backtrace) EACH(unw_init_local) EACH(unw_step) EACH(unw_get_reg) EACH(unw_flush_cache)
#define QUOTED(symbol) #symbol
#define SYMBOL_OF(name) QUOTED(name)
#define POINTER_TO(name) __typeof__(name) *name;

static struct {
  FUNCTIONS(POINTER_TO)
  unw_addr_space_t *space;
} libunwind;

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
  struct timespec deadline = thapi_deadline(2000000000);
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

/* Only unw_backtrace has a cache that cannot be flushed. libgcc's unwinder has none, but loading that would keep out a
 * newer libgcc that the program brings later. */
__attribute__((noinline)) static int step_by_step(void **return_addresses, int most, unsigned unloads) {
  static unsigned flushed_at;
  if (__atomic_load_n(&flushed_at, __ATOMIC_ACQUIRE) != unloads) {
    libunwind.unw_flush_cache(*libunwind.space, 0, 0);
    __atomic_store_n(&flushed_at, unloads, __ATOMIC_RELEASE);
  }
  ucontext_t context; /* which begins as a unw_context_t does */
  unw_cursor_t cursor;
  unw_word_t address;
  int count = 0;
  if (getcontext(&context) || libunwind.unw_init_local(&cursor, (unw_context_t *)&context))
    return 0;
  while (count < most && libunwind.unw_step(&cursor) > 0 && !libunwind.unw_get_reg(&cursor, UNW_REG_IP, &address))
    return_addresses[count++] = (void *)address;
  return count;
}

int unwind(void **return_addresses, int most, unsigned unloads) {
  bool is_locked = !holds_for_fork && !pthread_rwlock_rdlock(&unwinding);
  int count = unloads ? step_by_step(return_addresses, most, unloads) : libunwind.unw_backtrace(return_addresses, most);
  if (is_locked)
    pthread_rwlock_unlock(&unwinding);
  return count;
}

bool load_unwinder(void) {
  void *library =
      THAPI_BUNDLED ? thapi_open_beside_us(LIBUNWIND_PATH, thapi_open_privately) : thapi_open_privately(LIBUNWIND_PATH);
  bool has_all = library && (libunwind.space = dlsym(library, SYMBOL_OF(unw_local_addr_space)));
#define LOOK_UP(name) has_all = has_all && (libunwind.name = (__typeof__(name) *)dlsym(library, SYMBOL_OF(name)));
  FUNCTIONS(LOOK_UP)
  if (!has_all) {
    thapi_warn(STACKS_WARNING "calls have none, because libunwind did not load: %s", dlerror());
    return false;
  }
  thapi_redirect(libunwind.space, "pipe2", (void *)open_no_pipe);
  thapi_redirect(libunwind.space, "read", (void *)read_no_pipe);
  thapi_redirect(libunwind.space, "syscall", (void *)write_no_pipe);
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  return true;
}
