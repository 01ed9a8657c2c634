/* Keeps LTTng's descriptors out of the program's way.
 *
 * LTTng goes on using a number that the program has closed. Once that is reused, it writes its wake-ups
 * into the program's file, and closes it at a fork. So its descriptors move to high numbers, where the
 * program's calls cannot close them. If the program claims one with dup2, LTTng has to go.
 *
 * LTTng tells its own tracker of each one, and we stand in for that. Calling the real one as well would
 * take a lookup from LTTng's threads, for which a constructor waits with the loader's lock held. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "libraries.h"

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

/* Each fork copies a table as long as the highest number. */
enum { HIGHEST_FLOOR = 4096, LIMIT = 1 << 16 };

/* A claimed number is the program's, though LTTng has yet to close it. */
enum state { FREE, KEPT, CLOSING, CLAIMED };

/* LTTng adds under a lock of its own. */
static uint8_t states[LIMIT];
static unsigned past_kept;
static pid_t owner, disconnected;

static enum state state_of(unsigned descriptor) {
  return descriptor < LIMIT ? __atomic_load_n(&states[descriptor], __ATOMIC_RELAXED) : FREE;
}

static bool is_kept(unsigned descriptor) { return state_of(descriptor) == KEPT; }

static int (*next_close)(int);
static int (*next_close_range)(unsigned, unsigned, int);
static void (*next_closefrom)(int);
static int (*next_dup2)(int, int);
static int (*next_dup3)(int, int, int);

/* Not at the first use, which may be in a signal handler or after vfork. */
__attribute__((constructor)) void find_next_descriptor_functions(void) {
  next_close = find_global("close");
  next_close_range = find_global("close_range");
  next_closefrom = find_global("closefrom");
  next_dup2 = find_global("dup2");
  next_dup3 = find_global("dup3");
  dlerror();
}

/* Another library's constructor may have come before ours. */
#define FOUND(name) (next_##name ? next_##name : (__typeof__(next_##name))find_global(#name))

/* The user's own preload has no business with these. */
static int close_unseen(int descriptor) { return syscall(SYS_close, descriptor); }

static int really_close_range(unsigned first, unsigned last, int flags) {
  return next_close_range ? next_close_range(first, last, flags) : syscall(SYS_close_range, first, last, flags);
}

/* ---- LTTng's side */

/* The wheel gives LTTng's functions other names, which GCC does only for one that is declared before it is defined. */
THAPI_PUBLIC int lttng_ust_add_fd_to_tracker(int descriptor);
THAPI_PUBLIC void lttng_ust_delete_fd_from_tracker(int descriptor);

struct errand {
  int descriptor, copy;
  struct rlimit limits;
};

__attribute__((no_sanitize("address", "undefined"))) static int run_errand(void *argument) {
  struct errand *errand = argument;
  struct rlimit lifted = {errand->limits.rlim_max, errand->limits.rlim_max};
  if (!syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, &lifted, NULL))
    errand->copy = syscall(SYS_fcntl, errand->descriptor, F_DUPFD_CLOEXEC, errand->limits.rlim_cur + 1);
  return 0;
}

/* Sanitizers wrap `clone`, and would take the errand for a fork. */
extern int __clone(int (*)(void *), void *stack, int flags, void *argument, ...);

/* There it takes none of the program's numbers, and LTTng needs three for each CPU. The program must never see its
 * limit lifted, so a process that shares our descriptors, and not our limits, does it. Its end sends no signal. */
static int copy_past_soft_limit(int descriptor, struct rlimit limits) {
  if (limits.rlim_cur > HIGHEST_FLOOR || limits.rlim_cur == limits.rlim_max)
    return -1;
  struct errand errand = {descriptor, -1, limits};
  _Alignas(16) char stack[4096];
  sigset_t all, own;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &own);
  int child = __clone(run_errand, stack + sizeof stack, CLONE_VM | CLONE_FILES | CLONE_VFORK, &errand);
  if (child > 0)
    syscall(SYS_wait4, child, NULL, __WCLONE, NULL);
  pthread_sigmask(SIG_SETMASK, &own, NULL);
  return errand.copy;
}

static struct rlimit own_limits(void) {
  struct rlimit limits = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &limits);
  return limits;
}

/* Where there is room, the numbers that select() can take are left to the program. One that picks a number
 * picks a round one. */
static int copy_out_of_the_way(int descriptor) {
  struct rlimit limits = own_limits();
  int copy = copy_past_soft_limit(descriptor, limits);
  if (copy < 0)
    copy = fcntl(descriptor, F_DUPFD_CLOEXEC,
                 (limits.rlim_cur / 2 < FD_SETSIZE ? (int)limits.rlim_cur / 2 : FD_SETSIZE) + 1);
  return copy < 0 ? fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : copy;
}

THAPI_PUBLIC int lttng_ust_add_fd_to_tracker(int descriptor) {
  pid_t self = getpid();
  __atomic_store_n(&owner, self, __ATOMIC_RELAXED);
  thapi_thread.runs_lttng = true;
  if (__atomic_load_n(&disconnected, __ATOMIC_RELAXED) == self)
    return -EMFILE;
  int moved = copy_out_of_the_way(descriptor);
  if (moved < 0)
    return -errno;
  if (moved < LIMIT) {
    __atomic_store_n(&states[moved], KEPT, __ATOMIC_RELAXED);
    if ((unsigned)moved >= past_kept)
      __atomic_store_n(&past_kept, moved + 1, __ATOMIC_RELAXED);
  }
  close_unseen(descriptor);
  return moved;
}

/* LTTng calls this once its own close, which did nothing, has returned. */
THAPI_PUBLIC void lttng_ust_delete_fd_from_tracker(int descriptor) {
  uint8_t state = KEPT;
  if ((unsigned)descriptor >= LIMIT)
    return;
  if (__atomic_compare_exchange_n(&states[descriptor], &state, CLOSING, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    close_unseen(descriptor);
  __atomic_store_n(&states[descriptor], FREE, __ATOMIC_RELEASE);
}

/* LTTng takes this for the daemon's end, and lets go of all but the sockets. Returns whether it has. */
static bool shut_sockets(void) {
  bool only_sockets = true;
  for (unsigned at = 0; at < __atomic_load_n(&past_kept, __ATOMIC_RELAXED); at++)
    if (is_kept(at) && syscall(SYS_shutdown, at, SHUT_RDWR))
      only_sockets &= errno != ENOTSOCK;
  return only_sockets;
}

void disconnect_lttng(void) {
  __atomic_store_n(&disconnected, getpid(), __ATOMIC_RELAXED);
  shut_sockets();
}

static void claim(int source, int number) {
  /* A child of vfork shares our memory and LTTng's sockets, but not the numbers. */
  if (state_of(number) == FREE || source == number || getpid() != __atomic_load_n(&owner, __ATOMIC_RELAXED))
    return;
  int saved_errno = errno;
  if (fcntl(source, F_GETFD) >= 0 && (rlim_t)number < own_limits().rlim_cur) { /* or else dup2 fails */
    if (__atomic_exchange_n(&disconnected, getpid(), __ATOMIC_RELAXED) != getpid())
      thapi_warn("a process took descriptor %d from LTTng with dup2, so its later calls are missing; "
                 "\"Limits\" in docs/reference/iprof.md says how `ulimit -n` moves LTTng's",
                 number);
    for (int naps = 0; naps < 5000 && !shut_sockets(); naps++)
      syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000}, NULL);
    __atomic_compare_exchange_n(&states[number], &(uint8_t){KEPT}, CLAIMED, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    while (state_of(number) == CLOSING)
      sched_yield();
  }
  errno = saved_errno;
}

/* ---- The program's side */

THAPI_PUBLIC int dup2(int source, int number) {
  claim(source, number);
  return FOUND(dup2)(source, number);
}

THAPI_PUBLIC int dup3(int source, int number, int flags) {
  claim(source, number);
  return FOUND(dup3)(source, number, flags);
}

THAPI_PUBLIC int close(int descriptor) {
  enum state state = state_of(descriptor);
  return state == KEPT || (state == CLAIMED && thapi_thread.runs_lttng) ? 0 : FOUND(close)(descriptor);
}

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
    if (!is_kept(first))
      close_unseen(first);
  if (next_closefrom)
    next_closefrom(first);
  else if (really_close_range(first, ~0u, 0))
    for (long most = sysconf(_SC_OPEN_MAX); first < most; first++)
      close_unseen(first);
  errno = saved_errno;
}
