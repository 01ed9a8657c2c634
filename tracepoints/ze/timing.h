/* How Level Zero commands are timed.
 *
 * A command's timestamps are left in the event that it signals, until the next signal or reset. So:
 *
 * - A command signals an event of ours if it has none. On an in-order list it does so anyway, and a
 *   signal of the program's event follows, unless the program may read that event's timestamps.
 * - Otherwise it signals the program's event, whose pool we have given timestamps. Before the device
 *   resets or signals that event again, a checkpoint copies the timestamps out. A copy engine cannot,
 *   and a regular list has one before a signal only if the event was in use when the list was recorded.
 *
 * Each event has a queue of runs, the executions that are to signal it. Each new pair of timestamps, from
 * a checkpoint or read by the host, belongs to the oldest. Where that could be wrong, as when two runs
 * may overlap, the event is confused: its runs count as not timed until it is known to be quiet.
 *
 * Unless noted, these functions need l0_lock. It is never held during a call that can wait. */
#pragma once

#include "tracer.h"

void l0_lock(void);
void l0_unlock(void);

/* Without the lock, before the first use of any of the rest. */
void l0_prepare(void);

/* ---- devices.c */

struct l0_device {
  ze_device_handle_t handle;
  uint64_t id, subdevice;
  uint64_t mask; /* of the valid bits of a timestamp */
  double tick;   /* in nanoseconds; zero if the driver does not say */
  uint64_t anchor_time, anchor_ticks;
};

struct l0_device *l0_device_of(ze_device_handle_t handle);
void l0_write_timing(struct l0_device *device, uint64_t id, uint64_t submitted, ze_kernel_timestamp_data_t stamps);

/* ---- queues.c */

/* Never freed, since marks point here. Ids only grow, so a new queue at the same address takes it over. */
struct l0_queue {
  const void *handle;
  uint32_t ordinal, index;
  bool synchronous;
  uint64_t submitted, finished; /* command ids */
  uint64_t visit;               /* scratch, to meet each queue once in a walk */
};

struct l0_queue *l0_queue_of(const void *handle);
void l0_fence_submitted(ze_fence_handle_t fence, struct l0_mark mark);

static inline bool l0_is_reached(struct l0_mark mark) { return mark.queue && mark.queue->finished >= mark.id; }

/* ---- runs.c */

/* Where a checkpoint was submitted and when and, once it is done, the device's clock at that moment. */
struct l0_passage {
  struct l0_queue *queue;
  struct l0_device *device;
  uint64_t submitted, ticks;
};

struct l0_event {
  ze_event_handle_t handle;
  ze_context_handle_t context;
  ze_event_pool_handle_t pool;

  /* The program's events. */
  bool readable;      /* it has timestamps, and only this process changes it */
  bool program_reads; /* the program may read its timestamps */
  bool added_scope;
  bool appended; /* a command that signals it was appended since its last reset */

  /* Ours. */
  struct l0_spares *home;
  bool once; /* goes home after one run */
  ze_kernel_timestamp_result_t *slot;

  bool signalled; /* then only a change from `seen` shows that a run has ended */
  ze_kernel_timestamp_data_t seen;
  bool confused;
  struct l0_mark quiet; /* no signal comes after this; it has no queue if we cannot tell */
  struct l0_run *first_run, *last_run;
  struct l0_checkpoint *first_checkpoint, *last_checkpoint;
  bool scattered;           /* its checkpoints are on several queues */
  struct l0_passage passed; /* of the checkpoint that was read last */
  bool busy;
  struct l0_event *previous, *next; /* among the busy or, for `next`, the spare */
};

/* Device commands that copy an event's timestamps to done->slot, and then signal `done`. */
struct l0_checkpoint {
  struct l0_event *gate, *done;
  bool once, pending;
  uint64_t covers; /* the id of the latest run that it must see */
  bool open_ended; /* it precedes a reset, which may be waiting for a run that is not submitted yet */
  struct l0_passage passage;
  struct l0_checkpoint *next;
};

void l0_event_init(struct l0_event *event, ze_event_handle_t handle, ze_context_handle_t context);

/* What the device is about to do with an event. A run with no device gives no row. */
void l0_expect_run(struct l0_event *event, struct l0_mark mark, struct l0_device *device);
void l0_expect_checkpoint(struct l0_event *event, struct l0_checkpoint *checkpoint, struct l0_queue *queue,
                          struct l0_device *device);
void l0_expect_reset(struct l0_event *event);
void l0_cancel_run(struct l0_event *event, uint64_t id);

/* Whether it has a run whose timestamps the next signal or reset would destroy. */
bool l0_is_exposed(struct l0_event *event);

void l0_harvest(struct l0_event *event);
void l0_confuse(struct l0_event *event);
void l0_resynchronise(struct l0_event *event);

/* Harvests, and gives up on whatever remains. */
void l0_abandon(struct l0_event *event);
void l0_abandon_within(const void *pool_or_context);

/* Harvests the busy events, oldest first, until `patience` of them have turned out to be unfinished. */
void l0_collect(size_t patience);

/* ---- events.c */

struct l0_event *l0_event_of(ze_event_handle_t handle);

/* ---- spares.c: our own events. Borrowing gives NULL if the driver refuses. */

struct l0_event *l0_borrow_event(ze_context_handle_t context, bool once);
void l0_return_event(struct l0_event *event);
struct l0_checkpoint *l0_borrow_checkpoint(ze_context_handle_t context, bool once);
void l0_return_checkpoint(struct l0_checkpoint *checkpoint);
void l0_destroy_spares(ze_context_handle_t context);

/* Without the lock. False if the list cannot do it, as on a copy engine; the checkpoint is then gone. */
bool l0_append_checkpoint(struct l0_checkpoint *checkpoint, ze_command_list_handle_t list,
                          ze_event_handle_t event, bool behind_barrier, uint32_t wait_count,
                          ze_event_handle_t *waits);
