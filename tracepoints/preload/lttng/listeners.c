/* Starts LTTng's two threads, and waits until they have connected to the daemon.
 *
 * LTTng does both in its constructor, with the loader's lock held. A wrapper of the user's that those threads call may
 * need that lock, so during a load both steps are put off until LTTng's dlopen has returned. */
#include "listeners.h"

#include <errno.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "libraries.h"

enum { STACK_SIZE = 1 << 20, LISTENERS = 2 };

const char *thapi_shortage;

static void note_shortage(const char *cure) { __atomic_store_n(&thapi_shortage, cure, __ATOMIC_RELEASE); }

struct listener {
  pthread_t *thread;
  void *(*run)(void *), *argument;
};

static struct {
  struct listener listeners[LISTENERS];
  size_t count; /* atomic, like the next */
  sem_t *semaphore;
  struct timespec deadline;
} postponed;

/* LTTng would go on as if it had the thread, and wait for it. */
static void start(struct listener listener) {
  if (create_own_thread(listener.thread, STACK_SIZE, listener.run, listener.argument))
    note_shortage("there was no room for LTTng's threads, so raise `ulimit -u` or `ulimit -v`");
}

int create_listener(pthread_t *thread, const pthread_attr_t *unused, void *(*run)(void *), void *argument) {
  (void)unused;
  struct listener listener = {thread, run, argument};
  if (is_loading_here() && postponed.count < LISTENERS)
    postponed.listeners[postponed.count++] = listener;
  else
    start(listener);
  return 0;
}

/* LTTng cancels its threads in its destructor, in case it is being unloaded. Ours runs only at exit, and has told them
 * to touch nothing more. The signal would reach a debugger as the process ends, which gdb does not survive. */
int leave_listener(pthread_t unused) {
  (void)unused;
  return 0;
}

void *map_buffer(void *at, size_t size, int protection, int flags, int file, off_t offset) {
  void *mapped = mmap(at, size, protection, flags, file, offset);
  if (mapped == MAP_FAILED && errno == ENOMEM) {
    note_shortage("there was no room for LTTng's buffers, so raise `ulimit -v`");
    disconnect_lttng(); /* or it would wait, with its lock held, for the rest of a message that it has misread */
    errno = ENOMEM;
  }
  return mapped;
}

/* Without a thread or a buffer, the daemon's answer never comes. */
static int wait_unless_short(sem_t *semaphore, const struct timespec *deadline) {
  for (struct timespec soon; !__atomic_load_n(&thapi_shortage, __ATOMIC_ACQUIRE);) {
    clock_gettime(CLOCK_REALTIME, &soon);
    if (++soon.tv_sec >= deadline->tv_sec)
      return TEMP_FAILURE_RETRY(sem_timedwait(semaphore, deadline));
    if (!sem_timedwait(semaphore, &soon))
      return 0;
  }
  errno = ETIMEDOUT;
  return -1;
}

int wait_until(sem_t *semaphore, const struct timespec *deadline) {
  if (!is_loading_here())
    return wait_unless_short(semaphore, deadline);
  postponed.deadline = *deadline;
  __atomic_store_n(&postponed.semaphore, semaphore, __ATOMIC_RELEASE);
  return 0;
}

int wait_for_good(sem_t *semaphore) { return wait_until(semaphore, &(struct timespec){.tv_sec = INT64_MAX}); }

/* Several threads may be here. */
void connect_lttng(void) {
  for (size_t i = 0, count = __atomic_exchange_n(&postponed.count, 0, __ATOMIC_ACQ_REL); i < count; i++)
    start(postponed.listeners[i]);
  sem_t *semaphore = __atomic_load_n(&postponed.semaphore, __ATOMIC_ACQUIRE);
  if (semaphore && !wait_unless_short(semaphore, &postponed.deadline))
    sem_post(semaphore);
  __atomic_store_n(&postponed.semaphore, NULL, __ATOMIC_RELAXED);
}
