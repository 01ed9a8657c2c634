/* Keeps the tracers at work until the program has ended. */
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libraries.h"

/* ---- _exit skips the exit handlers. Python's worker processes end that way. */

void (*thapi_before_exit)(void);

THAPI_PUBLIC void _exit(int status) {
  void (*before)(void) = __atomic_load_n(&thapi_before_exit, __ATOMIC_ACQUIRE);
  if (before)
    before();
  NEXT(_exit)(status);
  for (;;)
    syscall(SYS_exit_group, status);
}

THAPI_PUBLIC void _Exit(int status) { _exit(status); }

/* ---- The destructors of LTTng and of a tracer end the recording, and those of a library that was opened later would
 * come after them. LTTng's run last: they stop all events at once, and keep other threads from being killed in the
 * middle of one. A tracer's never run: they stop its events one by one, and clear pointers that other threads are
 * using. */

enum { MOST_OBJECTS = 64 };

static struct destructors {
  void (**functions)(void);
  size_t count;
  unsigned rank;
} postponed[MOST_OBJECTS];
static size_t postponed_count;

/* Each links those before it. The last is a copy of a tracer. */
static const char *const ranked[] = {"/liblttng-ust-common", "/liblttng-ust-tracepoint", "/liblttng-ust", "/libthapi_",
                                     "/proc/thread-self/"};
enum { RANKS = sizeof ranked / sizeof *ranked, RANKS_OF_LTTNG = 3 };

/* From 1. Zero for a library that the program may use too. */
static unsigned rank_of(const struct link_map *object) {
  for (unsigned i = 0; i < RANKS; i++)
    if (strstr(object->l_name, ranked[i]))
      return i + 1;
  return 0;
}

void postpone_destructors(const struct link_map *object) {
  Elf64_Dyn *size = dynamic_entry(object, DT_FINI_ARRAYSZ);
  unsigned rank = rank_of(object);
  if (!size || !rank || postponed_count == MOST_OBJECTS)
    return;
  if (rank <= RANKS_OF_LTTNG)
    postponed[postponed_count++] =
        (struct destructors){dynamic_address(object, DT_FINI_ARRAY), size->d_un.d_val / sizeof(void *), rank};
  thapi_overwrite((void **)&size->d_un, NULL);
}

bool thapi_is_ending;

static void run_postponed(int status, void *unused) {
  (void)status, (void)unused;
  __atomic_store_n(&thapi_is_ending, true, __ATOMIC_SEQ_CST);
  for (unsigned rank = RANKS_OF_LTTNG; rank; rank--)
    for (struct destructors *each = postponed; each < postponed + postponed_count; each++)
      while (each->rank == rank && each->count)
        each->functions[--each->count]();
}

void forget_destructors(void) { postponed_count = 0; }

/* Exit handlers run in reverse, and the one that calls the libraries' destructors is registered after this one. */
void prepare_exit(void) { on_exit(run_postponed, NULL); }
