/* Device times from a vendor's profiling library, such as CUPTI or rocprofiler-sdk.
 *
 * The library delivers no, one or many records for a call, late and on any thread. A record that is the whole of
 * its command becomes that command's timing. Any other is written as an `activity`, a part of the command. */
#pragma once

#include "command.h"

/* ---- The choice of timer */

/* The numbers are part of the trace format. */
enum thapi_timer { THAPI_NO_TIMER = 0, THAPI_ACTIVITY_TIMER = 1, THAPI_EVENT_TIMER = 2 };

/* Whether --device-timer and --no-profile leave this one to be used. */
THAPI_PUBLIC bool thapi_allows_timer(enum thapi_timer);

/* Writes how this process times the backend's commands from here on. For activity records, `detail` is the path of
 * the library. Otherwise it is why they are not used, worded to follow "because". */
THAPI_PUBLIC void thapi_timer_chosen(enum thapi_backend, enum thapi_timer, const char *detail);

/* The reason when the user has asked for events. thapi_py/analysis/warnings.py knows these words. */
#define THAPI_EVENTS_BY_REQUEST "--device-timer is events"

/* Says that events take over, or under `--device-timer activity` that nothing does. */
THAPI_PUBLIC void thapi_activity_unavailable(enum thapi_backend, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* ---- The library */

struct thapi_activity_source {
  enum thapi_backend backend;
  uint32_t api_bit;
  bool one_record_per_correlation; /* otherwise a command is open until a later one on its queue has run */

  /* Has the finished records delivered, without waiting for the device. Returns a time by thapi_now: all records of
   * work that had finished by then have now been delivered. `last` asks for the unfinished ones too.
   * Calls never overlap, and none follows the last. The thread is inside the API. */
  uint64_t (*flush)(bool last);
};

struct thapi_activities;

/* Flushes ten times a second from now on, and at exit or _exit. Call it once the library has registered its own exit
 * handlers, so that ours runs first. Lives as long as the process; a forked child's is stopped. NULL on failure. */
THAPI_PUBLIC struct thapi_activities *thapi_activities_start(const struct thapi_activity_source *);

/* After a synchronising call. Flushes, as long as that has taken under 1% of the run, so that a program which is
 * killed or aborts next has lost nothing. */
THAPI_PUBLIC void thapi_activities_after_wait(struct thapi_activities *);

THAPI_PUBLIC void thapi_activities_flush(struct thapi_activities *);

/* The first takes no more commands, nor records without one, since another timer now has those. The second makes the
 * last flush. */
THAPI_PUBLIC void thapi_activities_refuse_commands(struct thapi_activities *);
THAPI_PUBLIC void thapi_activities_stop(struct thapi_activities *);

/* The open commands of this device are errors, unless their records say that they finished. */
THAPI_PUBLIC void thapi_activities_failed(struct thapi_activities *, uint64_t device);

THAPI_PUBLIC void thapi_activities_dropped(struct thapi_activities *, uint64_t count);

/* ---- A command, on the thread that issues it */

struct thapi_open_command;

/* Before the call. NULL if the records have stopped. thapi_activity_issued or thapi_activity_cancel must follow.
 * `function` must last, and names the copies and fills of a graph. */
THAPI_PUBLIC struct thapi_open_command *thapi_activity_begin(struct thapi_activities *, const char *function);
THAPI_PUBLIC uint64_t thapi_activity_command_id(const struct thapi_open_command *);

/* Correlates the records that will have this `key` with the thread's command. The library's callback calls it when
 * the thread submits work. Given zero, it makes up a key. If the thread has no command and `adopt_untraced` is set,
 * it issues one without a name, which gives the records their thread and region. Returns the key, or zero if there
 * is no command. */
THAPI_PUBLIC uint64_t thapi_activity_correlate(struct thapi_activities *, uint64_t key, bool adopt_untraced);

enum {
  THAPI_MAY_BE_EMPTY = 1,      /* it is no loss if the command has no record */
  THAPI_PARTS_ARE_TRAFFIC = 2, /* the tracer could not count its bytes beforehand */
};

/* After thapi_command_issued, with the same description. */
THAPI_PUBLIC void thapi_activity_issued(struct thapi_open_command *, const struct thapi_command *, unsigned flags);
THAPI_PUBLIC void thapi_activity_cancel(struct thapi_open_command *);

/* ---- A record, on any thread */

struct thapi_activity {
  /* Of this, the library gives kind, device, queue, bytes, source, destination, grid and block. The queue counts only
   * for work without a traced call. */
  struct thapi_command work;
  const char *name;    /* of a kernel; is copied */
  uint64_t start, end; /* by thapi_now; zero if the work has not finished */
  bool is_traffic;     /* used if the work has no traced call */
};

THAPI_PUBLIC void thapi_activity_add(struct thapi_activities *, uint64_t key, const struct thapi_activity *);

/* ---- Kernels that the library reports in each hardware queue's order, but on any thread.
 * These need one_record_per_correlation. */

/* Before thapi_activity_issued, for a graph: how many of the program's kernels it launches. */
THAPI_PUBLIC void thapi_activity_expect_kernels(struct thapi_open_command *, unsigned count);

/* Use these in place of thapi_activity_correlate. `what` is the future record, without its times. `is_runtimes`
 * marks a kernel of the runtime's own, which the program did not launch. The second function is for a kernel that is
 * already correlated with `key`. Both return whether the record is awaited. */
THAPI_PUBLIC bool thapi_activity_dispatched(struct thapi_activities *, uint64_t id, const struct thapi_activity *what,
                                            bool is_runtimes, bool adopt_untraced);
THAPI_PUBLIC bool thapi_activity_dispatch_correlated(struct thapi_activities *, uint64_t id, uint64_t key);

/* The record's name must last. Returns whether it was awaited. */
THAPI_PUBLIC bool thapi_activity_add_dispatch(struct thapi_activities *, uint64_t id, const struct thapi_activity *);

/* If the first is true after a wait, the second says what has finished: the commands of a device, or of one of its
 * queues, that were issued before `id` was taken. No dispatch of theirs is still to come. */
THAPI_PUBLIC bool thapi_activities_await_dispatches(struct thapi_activities *);
THAPI_PUBLIC void thapi_activities_drained(struct thapi_activities *, uint64_t device, uint64_t queue, uint64_t id);
