/* Holds runs of fruitless polls back.
 *
 * A run lives in a slot of $THAPI_LTTNG_HOME/polls, which all processes map, so it outlasts an exec or a SIGKILL.
 * thapi_py/store/polls.py makes that file, and adds to the trace what is left in it. A thread may die between any two
 * stores, so each change takes effect with its last one. */
#include "polls.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pids.h"

enum { MOST_FOLDS = 8, MOST_TRIES = 64, SLOTS_APART = 13, LONGEST_RUN_NS = 100000000 };

struct fold {
  char name[sizeof((struct thapi_poller *)0)->name];
  const struct thapi_poller *poller;
  uint64_t begun; /* one more than the count while a poll is under way */
  struct thapi_polls polls;
};

struct thapi_run {
  _Alignas(64) uint32_t tid; /* atomic; zero while the slot is free */
  uint32_t pid, fold_count;
  uint32_t current;      /* the fold of the latest poll */
  uint64_t start;        /* of that poll */
  uint64_t announced_at; /* just after its `polling` event */
  uint64_t written_at;   /* not zero once the trace may have some of it */
  uint64_t arguments[THAPI_POLL_ARGUMENTS];
  struct fold folds[MOST_FOLDS];
};

static struct thapi_run *slots;
static size_t slot_count;
static pthread_key_t owner;
static uint32_t forks = 1;

static inline void in_order(void) { __atomic_signal_fence(__ATOMIC_SEQ_CST); }

#define PUBLISH(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

void forget_polls_in_child(void) { forks++; }

/* Keeps the thread's signal handlers out until `leave`, and returns false to them. */
static inline bool enter(struct thapi_polling *self) {
  if (self->is_busy)
    return false;
  self->is_busy = true;
  in_order();
  if (self->forks != forks || !__atomic_load_n(thapi_knows_process, __ATOMIC_RELAXED))
    *self = (struct thapi_polling){.is_busy = true, .forks = forks};
  return true;
}

static inline void leave(struct thapi_polling *self) {
  in_order();
  self->is_busy = false;
}

static inline bool is_under_way(const struct thapi_run *run) {
  return run->folds[run->current].begun > run->folds[run->current].polls.count;
}

/* LTTng may then ignore an event. */
static bool is_ending(void) { return __atomic_load_n(&thapi_is_ending, __ATOMIC_RELAXED) || !is_connected(); }

/* What it cannot be sure to write stays in the slot. */
static void write_run(struct thapi_polling *self) {
  struct thapi_run *run = self->run;
  int saved_errno = errno;
  self->run = NULL;
  if (is_ending())
    return;
  PUBLISH(run->written_at, thapi_now());
  for (const struct fold *each = run->folds; each < run->folds + run->fold_count; each++)
    if (each->polls.count)
      each->poller->write_polls(&each->polls);
  const struct fold *current = &run->folds[run->current];
  if (is_under_way(run))
    current->poller->write_entry(run->start, run->arguments, current->polls.stack);
  errno = saved_errno;
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
  if (is_ending())
    return;
  PUBLISH(run->fold_count, 0);
  PUBLISH(run->tid, 0);
}

void thapi_write_held_polls(void) {
  struct thapi_polling *self = &thapi_thread.polling;
  if (!enter(self))
    return;
  if (self->run)
    write_run(self);
  self->is_on = false;
  leave(self);
}

static void end_thread(void *unused) {
  (void)unused;
  thapi_end_polling();
  thapi_thread.polling.tid = 0;
}

/* NULL if none is free, or the process is ending. A thread keeps to the same one, which then stays in its CPU's cache.
 */
static struct thapi_run *take_slot(struct thapi_polling *self) {
  if (!self->tid) {
    self->tid = syscall(SYS_gettid);
    pthread_setspecific(owner, self);
  }
  for (size_t tries = is_ending() ? MOST_TRIES : 0; tries < MOST_TRIES; tries++) {
    struct thapi_run *run = &slots[((size_t)self->tid * SLOTS_APART + tries) % slot_count];
    uint32_t nobody = 0;
    if (!__atomic_load_n(&run->tid, __ATOMIC_RELAXED) &&
        __atomic_compare_exchange_n(&run->tid, &nobody, self->tid, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
      run->pid = claimed_pid();
      run->announced_at = run->written_at = 0;
      return run;
    }
  }
  return NULL;
}

static inline struct fold *find_fold(struct thapi_run *run, const struct thapi_poller *poller, uint32_t stack) {
  for (struct fold *each = run->folds; each < run->folds + run->fold_count; each++)
    if (each->poller == poller && each->polls.stack == stack)
      return each;
  return NULL;
}

/* In the thread's run, or else in a new one. NULL without a slot. */
__attribute__((noinline)) static struct fold *add_fold(struct thapi_polling *self, const struct thapi_poller *poller,
                                                       uint32_t stack) {
  if (self->run && self->run->fold_count == MOST_FOLDS)
    write_run(self);
  if (!self->run && !(self->run = take_slot(self)))
    return NULL;
  struct fold *fold = &self->run->folds[self->run->fold_count];
  *fold = (struct fold){.poller = poller, .polls = {.min = UINT64_MAX, .stack = stack}};
  memcpy(fold->name, poller->name, sizeof fold->name);
  PUBLISH(self->run->fold_count, self->run->fold_count + 1);
  return fold;
}

void thapi_polled(const struct thapi_poller *poller) {
  struct thapi_polling *self = &thapi_thread.polling;
  if (slots && enter(self)) {
    self->polled_at[poller->api] = thapi_now();
    self->is_on = true;
    leave(self);
  }
}

static inline uint64_t hold(struct thapi_polling *self, const struct thapi_poller *poller, const uint64_t *arguments,
                            uint32_t stack) {
  struct thapi_run *run = self->run;
  if (!self->is_on || (run && is_under_way(run)))
    return 0;
  struct fold *fold = run ? find_fold(run, poller, stack) : NULL;
  uint64_t now = thapi_now();
  if (now - self->polled_at[poller->api] >= LONGEST_RUN_NS) /* it would be alone in its run */
    return 0;
  if (run && now - run->folds->polls.start >= LONGEST_RUN_NS) {
    write_run(self);
    fold = NULL;
  }
  if (!fold) {
    if (!(fold = add_fold(self, poller, stack)))
      return 0;
    run = self->run;
    now = fold->polls.start = thapi_now();
  }
  run->current = fold - run->folds;
  run->start = now;
  for (int i = 0; i < THAPI_POLL_ARGUMENTS; i++)
    run->arguments[i] = arguments[i];
  PUBLISH(fold->begun, fold->begun + 1);
  return now;
}

uint64_t thapi_hold_poll(const struct thapi_poller *poller, const uint64_t arguments[THAPI_POLL_ARGUMENTS],
                         uint32_t stack) {
  struct thapi_polling *self = &thapi_thread.polling;
  if (!enter(self))
    return 0;
  uint64_t start = hold(self, poller, arguments, stack);
  leave(self);
  return start;
}

static inline void count_poll(struct thapi_polling *self, struct thapi_run *run, int32_t result) {
  struct fold *fold = &run->folds[run->current];
  struct thapi_polls *polls = &fold->polls;
  uint64_t *polled_at = &self->polled_at[fold->poller->api];
  uint64_t end = thapi_now(), duration = end - run->start, gap = run->start - *polled_at;
  if (gap >= polls->gap)
    polls->gap = gap, polls->gap_end = run->start;
  polls->min = duration < polls->min ? duration : polls->min;
  polls->max = duration > polls->max ? duration : polls->max;
  polls->result = result;
  polls->end = *polled_at = end;
  polls->total += duration;
  PUBLISH(polls->count, polls->count + 1);
  if (!run->announced_at) {
    write_polling();
    run->announced_at = thapi_now();
  }
}

bool thapi_fold_poll(uint64_t start, int32_t result) {
  struct thapi_polling *self = &thapi_thread.polling;
  if (!enter(self))
    return false;
  struct thapi_run *run = self->run;
  bool is_held = run && run->start == start && is_under_way(run);
  if (is_held)
    count_poll(self, run, result);
  leave(self);
  return is_held;
}

/* Without the file, every poll is written. */
__attribute__((constructor)) static void map_slots(void) {
  const char *home = thapi_setting("THAPI_LTTNG_HOME");
  char path[PATH_MAX];
  if (!home)
    return;
  snprintf(path, sizeof path, "%s/polls", home);
  int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0)
    return;
  off_t size = lseek(file, 0, SEEK_END);
  slot_count = size > 0 ? size / sizeof *slots : 0;
  void *memory = mmap(NULL, slot_count * sizeof *slots, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory != MAP_FAILED && !thapi_create_key(&owner, end_thread)) {
    slots = memory;
    atexit(thapi_write_held_polls);
  }
}
