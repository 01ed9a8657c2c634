/* Keeps a fork out of our work in the dynamic linker. The child would inherit its locks, and an LTTng that is half
 * started. Fork handlers cannot do this: they run after the allocator's, whose locks that work needs.
 *
 * The work may itself be waiting for the thread that forks, as when a constructor does. So neither waits for good. */
#include <dlfcn.h>
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "libraries.h"

enum { NAP_NS = 1000000, NAPS_FOR_WORK = 10000, NAPS_FOR_LOADER = 100, NAPS_FOR_FORK = 100, NAPS_BEFORE_LOAD = 1000 };

enum { MOST_STALLS = 5 };

struct counts {
  unsigned working, forking;
  unsigned under_way; /* the work that has done waiting */
};

static struct counts all;
static THAPI_THREAD_LOCAL struct counts own;

static bool others_are(const unsigned *of_all, unsigned of_own) {
  return __atomic_load_n(of_all, __ATOMIC_SEQ_CST) > of_own;
}

static void count(unsigned *of_all, unsigned *of_own, int change) {
  *of_own += change;
  __atomic_fetch_add(of_all, change, __ATOMIC_SEQ_CST);
}

static void nap(void) {
  int saved_errno = errno;
  syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = NAP_NS}, NULL);
  errno = saved_errno;
}

/* A fork can be stuck in a handler of the program's, whose lock this thread has. Each is waited for once. */
static unsigned forks_begun, last_given_up, times_given_up;

/* Keeps new forks out, and waits for one that has begun. */
static void announce_work(void) {
  count(&all.working, &own.working, 1);
  for (int naps = 0; own.working == 1 && others_are(&all.forking, own.forking); naps++, nap()) {
    unsigned latest = __atomic_load_n(&forks_begun, __ATOMIC_SEQ_CST);
    if (naps == NAPS_FOR_FORK && __atomic_exchange_n(&last_given_up, latest, __ATOMIC_RELAXED) != latest)
      __atomic_fetch_add(&times_given_up, 1, __ATOMIC_RELAXED);
    if (__atomic_load_n(&last_given_up, __ATOMIC_RELAXED) == latest || naps >= NAPS_FOR_FORK)
      break;
  }
}

void hold_forks(void) {
  announce_work();
  count(&all.under_way, &own.under_way, 1);
}

void hold_forks_for_long(void) {
  announce_work();
  for (int naps = 0; naps < NAPS_BEFORE_LOAD && others_are(&all.forking, own.forking); naps++)
    nap();
  count(&all.under_way, &own.under_way, 1);
}

void release_forks(void) {
  count(&all.under_way, &own.under_way, -1);
  count(&all.working, &own.working, -1);
}

/* While it maps or unmaps a library. In a program that refers to _r_debug, that name is a copy. Then one of the two
 * stays as it was during start-up, and which one depends on glibc's version. */
static bool is_loader_busy(void) {
  const Elf64_Dyn *entry = dynamic_entry(_r_debug.r_map, DT_DEBUG);
  const struct r_debug *loader = entry ? (const void *)entry->d_un.d_ptr : NULL;
  return loader && __atomic_load_n(&loader->r_state, __ATOMIC_RELAXED) != RT_CONSISTENT &&
         __atomic_load_n(&_r_debug.r_state, __ATOMIC_RELAXED) != RT_CONSISTENT;
}

static bool was_forked_in_work, was_forked_in_loader;

BEFORE_SANITIZERS bool is_loader_stuck(void) {
  return was_forked_in_work || (was_forked_in_loader && is_loader_busy());
}

bool gives_up_on_loader(void) {
  static bool has_said;
  if (is_loader_stuck() && !__atomic_exchange_n(&has_said, true, __ATOMIC_RELAXED))
    thapi_warn("calls of a process are missing, because it was forked while another thread was in the dynamic linker");
  return is_loader_stuck();
}

/* The end of a dlopen cannot be hooked. So a fork keeps new ones out, and waits for those that may have begun. */
static unsigned loader_entries;
static THAPI_THREAD_LOCAL unsigned entries_known; /* this thread's own, and those that it has waited for */

void await_forks(void) {
  /* A program whose fork handlers wait for its loading threads would stall each time, and needs no help. */
  if (__atomic_load_n(&times_given_up, __ATOMIC_RELAXED) >= MOST_STALLS)
    return;
  announce_work();
  count(&loader_entries, &entries_known, 1);
  count(&all.working, &own.working, -1);
}

unsigned thapi_library_changes;

THAPI_PUBLIC int dlclose(void *handle) {
  forget_dlerror();
  await_forks();
  int result = NEXT(dlclose)(handle);
  __atomic_fetch_add(&thapi_library_changes, 1, __ATOMIC_RELEASE);
  return result;
}

static void await_loader(void) {
  for (int naps = 0; naps < NAPS_FOR_LOADER && !is_loader_stuck(); naps++, nap()) {
    unsigned known = entries_known;
    entries_known = __atomic_load_n(&loader_entries, __ATOMIC_SEQ_CST);
    if (known == entries_known && !is_loader_busy())
      break;
  }
}

THAPI_PUBLIC pid_t fork(void) {
  __atomic_fetch_add(&forks_begun, 1, __ATOMIC_SEQ_CST);
  count(&all.forking, &own.forking, 1);
  for (int naps = 0; naps < NAPS_FOR_WORK && others_are(&all.working, own.working); naps++) {
    count(&all.forking, &own.forking, -1);
    nap();
    count(&all.forking, &own.forking, 1);
  }
  await_loader();
  pid_t child = NEXT(fork)();
  count(&all.forking, &own.forking, -1);
  return child;
}

static void start_child(void) {
  was_forked_in_work |= others_are(&all.under_way, own.under_way);
  all = own;
  thapi_shortage = NULL;
  was_forked_in_loader = is_loader_busy();
  abandon_parents_loads();
}

void prepare_forks(void) { pthread_atfork(NULL, NULL, start_child); }
