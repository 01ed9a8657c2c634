/* Times commands with a pair of events on their stream, for APIs with streams such as HIP and CUDA.
 *
 * Nothing here waits for the device. Finished commands are harvested on the program's own threads,
 * inside its calls, so the caller must be inside its API (thapi_thread.inside). */
#pragma once

#include "command.h"

#define THAPI_MOST_DEVICES 256

/* The most that the end event of a blocking call is waited for, in ns. */
#define THAPI_GRACE 20000000

/* Sleeps for longer each time, from a `nap` of zero. False once the grace is used up. */
THAPI_PUBLIC bool thapi_grace_nap(long *nap);

/* A lost event says nothing about its command. */
enum thapi_progress { THAPI_EVENT_FINISHED, THAPI_EVENT_RUNNING, THAPI_EVENT_FAILED, THAPI_EVENT_LOST };

/* The legacy stream and the blocking streams of its device wait for each other. */
enum thapi_stream_kind { THAPI_NON_BLOCKING_STREAM, THAPI_BLOCKING_STREAM, THAPI_LEGACY_STREAM };

/* A device is the number of whatever owns events: for CUDA, a context. None of these is called under thapi_lock. */
struct thapi_event_functions {
  void *(*create)(int device); /* NULL on failure */
  bool (*record)(void *event, void *stream);
  enum thapi_progress (*query)(void *event);
  bool (*elapsed)(void *from, void *to, float *milliseconds);
  void (*destroy)(void *event);
  enum thapi_stream_kind (*kind_of)(void *stream);
};

struct thapi_stream_timer;
struct thapi_timing;

/* Lives as long as the process. A forked child's is empty. NULL without memory. */
THAPI_PUBLIC struct thapi_stream_timer *thapi_timer_new(const struct thapi_event_functions *);

/* Before the command is submitted. NULL if it cannot be timed. thapi_timer_stop or thapi_timer_cancel must follow.
 *
 * Until then, threads whose commands could come between the two events wait their turn. After 0.2 s they go ahead,
 * and neither command is timed. `queue` tells streams apart where the handle does not, as for default streams. */
THAPI_PUBLIC struct thapi_timing *thapi_timer_start(struct thapi_stream_timer *, int device, void *stream,
                                                    uint64_t queue);

/* Only takes a turn, for a call that holds the stream up but is not timed. thapi_timer_cancel must follow. */
THAPI_PUBLIC struct thapi_timing *thapi_timer_hold(struct thapi_stream_timer *, int device, void *stream,
                                                   uint64_t queue);

/* After it. `blocked` says that the call returned only once the command had run. */
THAPI_PUBLIC void thapi_timer_stop(struct thapi_stream_timer *, struct thapi_timing *, uint64_t id, bool blocked);

/* The runtime refused the command. Makes no call to the runtime. */
THAPI_PUBLIC void thapi_timer_cancel(struct thapi_stream_timer *, struct thapi_timing *);

enum thapi_harvest {
  THAPI_IN_PASSING, /* after a launch or a poll: does nothing if another thread is harvesting */
  THAPI_AFTER_WAIT, /* after a synchronising call */
  THAPI_LAST_CHANCE /* looks at every stream, and gives blocking calls' end events a moment to arrive */
};

THAPI_PUBLIC bool thapi_timer_has_pending(const struct thapi_stream_timer *);
THAPI_PUBLIC void thapi_timer_harvest(struct thapi_stream_timer *, enum thapi_harvest);

/* Has `harvest` called at exit, inside the API. Only the first call counts. Make it at a command: by then
 * the runtime has registered its own exit handlers, so ours runs before them. */
THAPI_PUBLIC void thapi_timer_at_exit(struct thapi_stream_timer *, uint32_t api_bit,
                                      void (*harvest)(enum thapi_harvest));

/* Before a device is reset: gives up on its unfinished commands, and destroys its events. */
THAPI_PUBLIC void thapi_timer_leave_device(struct thapi_stream_timer *, int device);

/* No event is queried between these, since a query can spoil a stream capture. They nest. */
THAPI_PUBLIC void thapi_timer_pause(struct thapi_stream_timer *);
THAPI_PUBLIC void thapi_timer_resume(struct thapi_stream_timer *);
