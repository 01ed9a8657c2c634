/* Times commands with a pair of events on their stream. stream_timer.h has the interface. */
#include "stream_timer.h"

#include <pthread.h>
#include <time.h>

#include "stream_turns.h"

enum {
  SMALL_BACKLOG = 64,        /* commands, which are cheap to look through after every wait */
  ANCHOR_LIFETIME = 50000000 /* ns; up to here a float of milliseconds resolves 4 ns */
};

/* A pair of events, which is in turn spare, in a launching thread's hands, and pending. */
struct thapi_timing {
  struct thapi_timing *next;
  void *start, *end, *stream;
  uint64_t id, submitted;
  int device;
  bool started, blocked;
  struct turn turn;
};

struct device {
  struct thapi_timing *spare; /* under thapi_lock */
  void *anchor;               /* a finished event; the harvester's */
  uint64_t anchor_time;       /* when it happened on the host's clock, as far as we know */
};

struct list {
  struct thapi_timing *first, *last;
};

/* The pending commands of one stream, which finish in order. */
struct queue {
  struct queue *next;
  uint64_t key;
  struct list pending;
};

struct thapi_stream_timer {
  struct thapi_stream_timer *next;
  struct thapi_event_functions events;
  struct ending {
    uint32_t api_bit; /* atomic, like `begun` */
    void (*harvest)(enum thapi_harvest);
    bool begun;
  } ending;
  struct turns turns;
  struct list arrived; /* under thapi_lock, so that a launch never waits for a harvest */
  size_t backlog;      /* atomic; arrived and pending together */

  pthread_mutex_t harvester; /* guards the rest */
  struct queue *queues;      /* those with pending commands */
  struct thapi_map queue_by_key;
  size_t lowest_backlog; /* since the last full pass */
  unsigned pauses;
  struct device devices[THAPI_MOST_DEVICES];
};

static struct thapi_stream_timer *timers;

/* The parent's events mean nothing in the child, and the parent writes its own commands' timings. */
static void forget_parents_commands(void) {
  for (struct thapi_stream_timer *timer = timers; timer; timer = timer->next)
    *timer = (struct thapi_stream_timer){.next = timer->next,
                                         .events = timer->events,
                                         .ending = timer->ending,
                                         .turns = NO_TURNS,
                                         .harvester = PTHREAD_MUTEX_INITIALIZER};
}

__attribute__((constructor)) static void start(void) { pthread_atfork(NULL, NULL, forget_parents_commands); }

struct thapi_stream_timer *thapi_timer_new(const struct thapi_event_functions *events) {
  struct thapi_stream_timer *timer = malloc(sizeof *timer);
  if (!timer)
    return NULL;
  thapi_lock();
  *timer = (struct thapi_stream_timer){
      .next = timers, .events = *events, .turns = NO_TURNS, .harvester = PTHREAD_MUTEX_INITIALIZER};
  timers = timer;
  thapi_unlock();
  return timer;
}

static void splice(struct list *list, struct list tail) {
  if (tail.first) {
    *(list->last ? &list->last->next : &list->first) = tail.first;
    list->last = tail.last;
  }
}

static void recycle(struct thapi_stream_timer *timer, struct thapi_timing *timing) {
  struct device *device = &timer->devices[timing->device];
  thapi_lock();
  timing->next = device->spare;
  device->spare = timing;
  thapi_unlock();
}

static void discard(struct thapi_stream_timer *timer, struct thapi_timing *timing) {
  if (timing->start)
    timer->events.destroy(timing->start);
  if (timing->end)
    timer->events.destroy(timing->end);
  free(timing);
}

static struct thapi_timing *take_spare(struct thapi_stream_timer *timer, int device, void *stream, uint64_t queue) {
  if (device < 0 || device >= THAPI_MOST_DEVICES)
    return NULL;
  thapi_lock();
  struct thapi_timing *timing = timer->devices[device].spare;
  if (timing)
    timer->devices[device].spare = timing->next;
  thapi_unlock();
  if (!timing && !(timing = calloc(1, sizeof *timing)))
    return NULL;
  *timing = (struct thapi_timing){.start = timing->start,
                                  .end = timing->end,
                                  .stream = stream,
                                  .device = device,
                                  .turn = {.device = device, .queue = queue, .kind = timer->events.kind_of(stream)}};
  return timing;
}

struct thapi_timing *thapi_timer_hold(struct thapi_stream_timer *timer, int device, void *stream, uint64_t queue) {
  struct thapi_timing *timing = take_spare(timer, device, stream, queue);
  if (timing)
    take_turn(&timer->turns, &timing->turn);
  return timing;
}

struct thapi_timing *thapi_timer_start(struct thapi_stream_timer *timer, int device, void *stream, uint64_t queue) {
  struct thapi_timing *timing = take_spare(timer, device, stream, queue);
  if (!timing)
    return NULL;
  timing->start = timing->start ? timing->start : timer->events.create(device);
  timing->end = timing->end ? timing->end : timer->events.create(device);
  timing->turn.is_timed = true;
  take_turn(&timer->turns, &timing->turn);
  timing->submitted = thapi_now();
  timing->started = timing->start && timing->end && timer->events.record(timing->start, stream);
  return timing;
}

void thapi_timer_cancel(struct thapi_stream_timer *timer, struct thapi_timing *timing) {
  end_turn(&timer->turns, &timing->turn);
  recycle(timer, timing);
}

void thapi_timer_stop(struct thapi_stream_timer *timer, struct thapi_timing *timing, uint64_t id, bool blocked) {
  bool recorded = timing->started && timer->events.record(timing->end, timing->stream);
  if (!end_turn(&timer->turns, &timing->turn) || !recorded) {
    thapi_command_ended(id, THAPI_NOT_TIMED);
    discard(timer, timing);
    return;
  }
  timing->id = id;
  timing->blocked = blocked;
  __atomic_fetch_add(&timer->backlog, 1, __ATOMIC_RELAXED);
  thapi_lock();
  splice(&timer->arrived, (struct list){timing, timing});
  thapi_unlock();
}

static size_t backlog(const struct thapi_stream_timer *timer) {
  return __atomic_load_n(&timer->backlog, __ATOMIC_RELAXED);
}

bool thapi_timer_has_pending(const struct thapi_stream_timer *timer) { return backlog(timer); }

static int64_t nanoseconds(float milliseconds) { return milliseconds * 1e6 + (milliseconds < 0 ? -0.5 : 0.5); }

/* Events only give intervals, so each start is measured from the device's anchor. The anchor's own
 * time is a guess that each command improves: none began before it was submitted, or ended after now.
 * A command that starts at once on an idle device pins it to within the latency of a launch. */
static uint64_t place(struct thapi_stream_timer *timer, struct thapi_timing *timing, uint64_t duration) {
  struct device *device = &timer->devices[timing->device];
  float milliseconds = 0;
  bool measured = device->anchor && timer->events.elapsed(device->anchor, timing->start, &milliseconds);
  int64_t offset = nanoseconds(milliseconds);
  offset -= llabs(offset) >> 23; /* the float's rounding then errs early, where the bound is tight */

  uint64_t start = measured ? device->anchor_time + offset : 0, latest = thapi_now() - duration;
  if (start > latest)
    start = latest;
  if (start < timing->submitted)
    start = timing->submitted;

  if (measured && offset < ANCHOR_LIFETIME) {
    device->anchor_time = start - offset;
  } else {
    void *retired = device->anchor;
    device->anchor = timing->start;
    device->anchor_time = start;
    timing->start = retired;
  }
  return start;
}

static void write_timing(struct thapi_stream_timer *timer, struct thapi_timing *timing) {
  float milliseconds;
  if (timer->events.elapsed(timing->start, timing->end, &milliseconds) && milliseconds >= 0) {
    uint64_t duration = nanoseconds(milliseconds);
    thapi_command_timed(timing->id, place(timer, timing, duration), duration);
  } else {
    thapi_command_ended(timing->id, THAPI_NOT_TIMED);
  }
}

static void give_up(struct thapi_stream_timer *timer, struct thapi_timing *timing, enum thapi_outcome outcome) {
  __atomic_fetch_sub(&timer->backlog, 1, __ATOMIC_RELAXED);
  thapi_command_ended(timing->id, outcome);
  discard(timer, timing);
}

static struct queue *queue_of(struct thapi_stream_timer *timer, const struct thapi_timing *timing) {
  uint64_t key = thapi_hash(&timing->turn.queue, sizeof timing->turn.queue, timing->device);
  struct queue *queue = thapi_map_get(&timer->queue_by_key, key);
  if (queue || !(queue = malloc(sizeof *queue)))
    return queue;
  *queue = (struct queue){.next = timer->queues, .key = key};
  if (!thapi_map_put(&timer->queue_by_key, key, queue))
    return free(queue), NULL;
  return timer->queues = queue;
}

static void take_arrivals(struct thapi_stream_timer *timer) {
  thapi_lock();
  struct thapi_timing *timing = timer->arrived.first;
  timer->arrived = (struct list){0};
  thapi_unlock();
  for (struct thapi_timing *next; timing; timing = next) {
    next = timing->next;
    timing->next = NULL;
    struct queue *queue = queue_of(timer, timing);
    if (queue)
      splice(&queue->pending, (struct list){timing, timing});
    else
      give_up(timer, timing, THAPI_NOT_TIMED);
  }
}

static void drop_queue(struct thapi_stream_timer *timer, struct queue **link) {
  struct queue *queue = *link;
  *link = queue->next;
  thapi_map_remove(&timer->queue_by_key, queue->key);
  free(queue);
}

/* Returns the queue's first command that is still running, if any. */
static const struct thapi_timing *harvest_queue(struct thapi_stream_timer *timer, struct queue *queue) {
  for (struct thapi_timing *timing; (timing = queue->pending.first);) {
    enum thapi_progress progress = timer->events.query(timing->end);
    if (progress == THAPI_EVENT_RUNNING)
      return timing;
    queue->pending.first = timing->next;
    if (progress == THAPI_EVENT_FINISHED) {
      __atomic_fetch_sub(&timer->backlog, 1, __ATOMIC_RELAXED);
      write_timing(timer, timing);
      recycle(timer, timing);
    } else {
      give_up(timer, timing, progress == THAPI_EVENT_LOST ? THAPI_NOT_TIMED : THAPI_FAILED);
    }
  }
  return NULL;
}

/* Returns whether a blocking call's end event is still on its way. */
static bool pass(struct thapi_stream_timer *timer, bool full) {
  bool imminent = false;
  take_arrivals(timer);
  for (struct queue **link = &timer->queues; *link;) {
    const struct thapi_timing *running = harvest_queue(timer, *link);
    if (!running) {
      drop_queue(timer, link);
    } else if (full) {
      imminent |= running->blocked;
      link = &(*link)->next;
    } else {
      break;
    }
  }
  if (full || backlog(timer) < timer->lowest_backlog)
    timer->lowest_backlog = backlog(timer);
  return imminent;
}

bool thapi_grace_nap(long *nap) {
  *nap = *nap ? 2 * *nap : THAPI_GRACE >> 10;
  if (*nap > THAPI_GRACE / 2)
    return false;
  nanosleep(&(struct timespec){.tv_nsec = *nap}, NULL);
  return true;
}

/* Stopping at the first running command keeps a harvest cheap. A full pass whenever the backlog has
 * doubled keeps one long kernel from holding back the other streams, at a constant cost per command. */
static void harvest(struct thapi_stream_timer *timer, enum thapi_harvest occasion) {
  if (timer->pauses)
    return;
  if (occasion == THAPI_LAST_CHANCE) {
    for (long nap = 0; pass(timer, true) && thapi_grace_nap(&nap);)
      continue;
  } else if (backlog(timer) <= SMALL_BACKLOG) {
    pass(timer, occasion == THAPI_AFTER_WAIT);
  } else {
    pass(timer, backlog(timer) >= 2 * timer->lowest_backlog);
  }
}

void thapi_timer_harvest(struct thapi_stream_timer *timer, enum thapi_harvest occasion) {
  /* A destructor that runs after our exit handler may still issue commands. */
  if (__atomic_load_n(&timer->ending.begun, __ATOMIC_RELAXED))
    occasion = THAPI_LAST_CHANCE;
  if ((occasion == THAPI_IN_PASSING ? pthread_mutex_trylock : pthread_mutex_lock)(&timer->harvester))
    return;
  harvest(timer, occasion);
  pthread_mutex_unlock(&timer->harvester);
}

static void harvest_at_exit(int status, void *argument) {
  (void)status;
  struct ending *ending = argument;
  /* A signal handler that calls exit may have interrupted the runtime, or us, with a lock held. */
  if (thapi_thread.inside)
    return;
  __atomic_store_n(&ending->begun, true, __ATOMIC_RELAXED);
  thapi_thread.inside = ending->api_bit;
  ending->harvest(THAPI_LAST_CHANCE);
  thapi_thread.inside = 0;
}

void thapi_timer_at_exit(struct thapi_stream_timer *timer, uint32_t api_bit, void (*harvest)(enum thapi_harvest)) {
  struct ending *ending = &timer->ending;
  if (__atomic_load_n(&ending->api_bit, __ATOMIC_RELAXED) ||
      __atomic_exchange_n(&ending->api_bit, api_bit, __ATOMIC_RELAXED))
    return;
  ending->harvest = harvest;
  on_exit(harvest_at_exit, ending);
}

void thapi_timer_leave_device(struct thapi_stream_timer *timer, int ordinal) {
  if (ordinal < 0 || ordinal >= THAPI_MOST_DEVICES)
    return;
  pthread_mutex_lock(&timer->harvester);
  harvest(timer, THAPI_LAST_CHANCE);
  take_arrivals(timer);
  for (struct queue **link = &timer->queues; *link;) {
    if ((*link)->pending.first->device != ordinal) {
      link = &(*link)->next;
      continue;
    }
    for (struct thapi_timing *timing = (*link)->pending.first, *next; timing; timing = next) {
      next = timing->next;
      give_up(timer, timing, THAPI_NOT_TIMED);
    }
    drop_queue(timer, link);
  }

  thapi_lock();
  struct device device = timer->devices[ordinal];
  timer->devices[ordinal] = (struct device){0};
  thapi_unlock();
  for (struct thapi_timing *timing; (timing = device.spare);) {
    device.spare = timing->next;
    discard(timer, timing);
  }
  if (device.anchor)
    timer->events.destroy(device.anchor);
  pthread_mutex_unlock(&timer->harvester);
}

void thapi_timer_pause(struct thapi_stream_timer *timer) {
  pthread_mutex_lock(&timer->harvester);
  timer->pauses++;
  pthread_mutex_unlock(&timer->harvester);
}

void thapi_timer_resume(struct thapi_stream_timer *timer) {
  pthread_mutex_lock(&timer->harvester);
  timer->pauses -= timer->pauses > 0; /* a forked child has forgotten its parent's pauses */
  pthread_mutex_unlock(&timer->harvester);
}
