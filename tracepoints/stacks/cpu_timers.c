/* Preloaded under --cpu-samples. A process samples itself if the kernel lets no other do so, or if it runs Python,
 * whose frames are on the heap and must be read at the moment of the sample. Otherwise only new threads and processes
 * do, for a short while: a perf event's first sample comes after a whole period, so it would miss those that are short.
 *
 * Each thread has a timer on its user time. That advances only at a tick which finds the thread in user mode, so the
 * signal is handled before the thread can enter a system call. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "preload.h"
#include "slots.h"
#include "ticks.h"
#include "timer_signal.h"

enum { SAMPLES_BESIDE_EVENTS = 16 };

static uint64_t period;              /* zero if this process cannot sample itself */
static bool is_followed, has_events; /* perf events tell of its mappings; they also sample it */
static pthread_key_t timer_of_thread;

static void delete_timer(void *successor) {
  syscall(SYS_timer_delete, (int)((intptr_t)successor - 1));
  count_last_gap();
}

__attribute__((destructor)) static void end(void) { count_last_gap(); }

/* The first sample comes at a random time, or short threads would never have one. */
static void start_timer(void) {
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TIMER_SIGNAL};
  event._sigev_un._tid = syscall(SYS_gettid);
  long first = 1 + (event._sigev_un._tid * UINT64_C(0x9e3779b97f4a7c15) >> 32) * period / (UINT64_C(1) << 32);
  struct itimerspec times = {.it_interval.tv_nsec = period, .it_value.tv_nsec = first};
  int timer, saved_errno = errno;
  static bool has_said;
  catch_timer_signal();
  begin_counting_ticks(period);
  samples_left = has_events ? SAMPLES_BESIDE_EVENTS : 0;
  pthread_setspecific(timer_of_thread, NULL);
  if (!syscall(SYS_timer_create, OWN_USER_TICKS, &event, &timer)) {
    pthread_setspecific(timer_of_thread, (void *)((intptr_t)timer + 1));
    syscall(SYS_timer_settime, timer, 0, &times, NULL);
  } else if (!__atomic_exchange_n(&has_said, true, __ATOMIC_RELAXED)) {
    thapi_warn(STACKS_WARNING "some threads have no CPU samples, because they got no timer; raise `ulimit -i`");
  }
  errno = saved_errno;
}

static void start_in_process(bool needs_timer) {
  int saved_errno = errno;
  note_process(has_events ? SLOT_SAMPLE_BESIDE_EVENTS : SLOT_SAMPLE, !is_followed);
  if (needs_timer)
    start_timer();
  errno = saved_errno;
}

static void start_in_child(void) { start_in_process(true); }

static void *next_pthread_create, *next_pthread_cancel, *next_sigaltstack;

static void *next_function(void **cache, const char *name) {
  if (!__atomic_load_n(cache, __ATOMIC_RELAXED))
    __atomic_store_n(cache, dlsym(RTLD_NEXT, name), __ATOMIC_RELAXED);
  return __atomic_load_n(cache, __ATOMIC_RELAXED);
}

#define NEXT(name) ((__typeof__(name) *)next_function(&next_##name, #name))

/* Another library's constructor may start a thread before ours has run. */
__attribute__((constructor)) static void start(void) {
  static bool has_begun;
  if (__atomic_exchange_n(&has_begun, true, __ATOMIC_RELAXED))
    return;
  int saved_errno = errno;
  (void)NEXT(pthread_create); /* now, since dlsym would clear the program's dlerror */
  (void)NEXT(pthread_cancel);
  (void)NEXT(sigaltstack);
  const char *path = thapi_setting("THAPI_CPU_SAMPLES"), *events = thapi_setting("THAPI_CPU_EVENTS");
  int program = events ? atoi(events) : 0; /* the pid of the first process that perf events sample, if they do */
  is_followed = events;
  has_events = !find_python() && program;
  if (path && !thapi_create_key(&timer_of_thread, delete_timer) && (period = map_slots(path))) {
    start_in_process(!has_events || getpid() != program);
    pthread_atfork(NULL, NULL, start_in_child);
  }
  errno = saved_errno;
}

struct start {
  void *(*run)(void *), *argument;
};

static void *run_with_timer(void *data) {
  struct start start = *(struct start *)data;
  free(data);
  start_timer();
  return start.run(start.argument);
}

THAPI_PUBLIC int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                                void *argument) {
  __typeof__(pthread_create) *create = NEXT(pthread_create);
  start();
  struct start *wrapped = period ? malloc(sizeof *wrapped) : NULL;
  if (!wrapped)
    return create(thread, attributes, run, argument);
  *wrapped = (struct start){run, argument};
  int error = create(thread, attributes, run_with_timer, wrapped);
  if (error)
    free(wrapped);
  return error;
}

THAPI_PUBLIC int pthread_cancel(pthread_t thread) {
  int error = NEXT(pthread_cancel)(thread);
  if (period)
    catch_timer_signal();
  return error;
}

THAPI_PUBLIC int sigaltstack(const stack_t *stack, stack_t *old) {
  if (stack && avoid_if_unsafe(stack) && period)
    catch_timer_signal();
  return NEXT(sigaltstack)(stack, old);
}
