/* How Level Zero commands are timed. docs/internals/architecture.md has the driver's habits that shape this.
 *
 * A command's timestamps are left in the event that it signals, until the next signal or reset. So:
 *
 * - A command signals an event of ours if it has none. It does so too where that costs no overlap, or where
 *   the program's event could not keep its timestamps for us. The program's signal is then forwarded: appended
 *   behind the command. The program reads the timestamps of a counter-based event from ours, the proxy.
 * - Otherwise it signals the program's event, whose pool has timestamps. It always does if that is an ordinary
 *   event whose timestamps the program may read. Before the device resets or signals it again, a checkpoint
 *   copies them out.
 * - On an in-order immediate list the driver may make an event counter-based, and then waits if asked about
 *   unfinished timestamps. So markers, events without any, follow the commands, and only those are polled.
 *   A marker vouches for all that is ahead of it, as does a wait by the program for the list.
 *
 * Each event has a queue of runs, the executions that are to signal it. Each new pair of timestamps, from
 * a checkpoint or read by the host, belongs to the oldest. Where that could be wrong, as when two runs
 * may overlap, the event is confused: its runs count as not timed until it is known to be quiet.
 *
 * Unless noted, these functions need l0_lock. It is never held during a call that can wait. */
#pragma once

#include "tracer.h"

struct l0_list;

/* ---- process.c */

void l0_lock(void);
void l0_unlock(void);

/* Counts the times that the lock was taken. */
extern uint64_t l0_lock_count;

/* Without the lock, before the first use of any of the rest. */
void l0_prepare(void);

/* Sees that runs are looked at several times in that many nanoseconds, whatever the program does. */
void l0_watch(double period);

/* ---- devices.c */

struct l0_device {
  ze_device_handle_t handle;
  uint64_t id, subdevice;
  uint64_t compute_groups; /* a bit for each ordinal that can run kernels */
  uint64_t mask;           /* of the valid bits of a timestamp */
  double tick, period;     /* in nanoseconds; zero if the driver does not say */
  uint64_t anchor_time, anchor_ticks;
};

struct l0_device *l0_device_of(ze_device_handle_t handle);

/* ---- queues.c */

/* Never freed, since marks point here. Ids only grow, so a new queue at the same address takes it over. */
struct l0_queue {
  const void *handle;
  uint32_t ordinal, index;
  bool synchronous;
  uint8_t waits;                /* L0_WAITS and L0_WAITS_UNSEEN */
  uint64_t submitted, finished; /* each holds for every command up to that id */
  uint64_t highest;             /* id that was submitted */
  unsigned submitters;          /* threads that are executing lists on it now */
  uint64_t visit;               /* scratch, to meet each queue once in a walk */
  struct l0_event *first_marker, *last_marker;
  uint64_t polled; /* the l0_lock_count at which its markers were last polled */
  struct l0_loan *first_loan, *last_loan;
  struct l0_timed {
    uint64_t id, start, end;
  } timed; /* the command that was timed last, on the host's clock */
  struct l0_untimed {
    uint64_t since, lowest_id, highest_id;
    struct l0_queue *next, **link; /* among the queues that have any */
  } untimed; /* the commands that will give no end, and may not be over; `since` is zero if there are none */
  struct l0_queue *next;
};

/* All that were ever made, so no call that a program repeats may walk them. */
extern struct l0_queue *l0_queues;

struct l0_queue *l0_queue_of(const void *handle);
struct l0_queue *l0_describe_queue(const void *handle, const ze_command_queue_desc_t *desc);
void l0_submitted(struct l0_mark mark);
void l0_fence_submitted(ze_fence_handle_t fence, struct l0_mark mark);

static inline bool l0_is_reached(struct l0_mark mark) { return mark.queue && mark.queue->finished >= mark.id; }

/* The same, once the queue's markers are polled. */
bool l0_has_passed(struct l0_mark mark);

/* Gives an event to signal behind that point, or NULL. */
ze_event_handle_t l0_new_marker(struct l0_mark mark, ze_context_handle_t context);

/* Keeps an event of ours out of the spares until the queue has finished its next command. */
void l0_lend(struct l0_event *own, struct l0_queue *queue);

/* ---- runs.c */

struct l0_run {
  struct l0_mark mark;
  struct l0_device *device; /* without one it gives no row */
  bool counted;             /* it may make its event counter-based */
  bool marked;              /* a marker follows it at once */
  bool bare;                /* it is a signal command, which need not write timestamps */
  uint64_t follows;         /* it starts after the end of its queue's earlier commands, from this id on */
  uint64_t submitted;
  uint64_t unfinished; /* a time at which it had not ended, or zero */
  struct l0_run *next;
};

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
  bool stays_ordinary;

  /* The program's events. */
  bool readable;         /* it has timestamps, is not counter-based, and only this process changes it */
  bool program_reads;    /* the program may read its timestamps */
  uint8_t counter_lists; /* if it was made counter-based: the flags for the lists that may signal it */
  bool signalled_unseen; /* perhaps, as by another process or a graph */
  bool added_scope, added_timestamps;
  bool recycled;                                       /* the host has reset it after a signal */
  bool always_forward;                                 /* a list that had no checkpoint to spare has reused it */
  enum { L0_UNUSED, L0_SIGNALLED, L0_TIMED } appended; /* by the last append since its last reset */
  ze_command_list_handle_t captured_on;                /* if its last signal went into a graph */
  struct l0_event *proxy;
  bool allows_proxy;

  /* Ours. */
  struct l0_spares *home;
  bool is_plain; /* it has no timestamps */
  bool once;     /* one of its holders is its only run */
  unsigned holders;
  uint64_t vouches; /* as a marker: for its queue's commands up to this id */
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
  struct l0_event *previous, *next; /* among the busy or, for `next`, the spare or the markers */
};

void l0_event_init(struct l0_event *event, ze_event_handle_t handle, ze_context_handle_t context);

/* What the device is about to do with an event. */
void l0_expect_run(struct l0_event *event, struct l0_run run);
void l0_expect_checkpoint(struct l0_event *event, struct l0_checkpoint *checkpoint, struct l0_queue *queue,
                          struct l0_device *device);
void l0_expect_wipe(struct l0_event *event); /* by a reset, or a signal from the host */
void l0_cancel_run(struct l0_event *event, uint64_t id);

/* Whether it has a run whose timestamps the next signal or reset would destroy. */
bool l0_is_exposed(struct l0_event *event);
bool l0_is_confused(struct l0_event *event);

void l0_harvest(struct l0_event *event);

/* The same, when the program has shown that the event's last signal is over. */
void l0_harvest_finished(struct l0_event *event);

void l0_confuse(struct l0_event *event);
void l0_resynchronise(struct l0_event *event);

/* Harvests, and gives up on whatever remains. */
void l0_abandon(struct l0_event *event);
void l0_abandon_within(const void *pool_or_context);

/* Harvests the busy events, oldest first, until `patience` of them have turned out to be unfinished. */
void l0_collect(size_t patience);

/* The same, even where no marker has followed yet, and notes the time in each run that has not ended.
 * False if none is left. It relies on l0_keep_ordinary, which an append does only where a timing would be lost. */
bool l0_survey(size_t patience);

/* Notes the ends of other runs as causes, without harvesting them. It relies on l0_keep_ordinary too. */
void l0_note_unread_ends(const struct l0_run *except);

void l0_forget_runs(void);

/* ---- clock.c */

void l0_write_timing(const struct l0_run *run, ze_kernel_timestamp_data_t stamps);
void l0_write_no_timing(struct l0_mark mark, uint64_t submitted);
void l0_note_unread_end(const struct l0_run *run, uint64_t ticks);

/* How many nanoseconds a command may take to start once nothing holds it back. */
double l0_start_delay(const struct l0_device *device);

/* ---- causes.c */

/* That a list or a queue has ever waited for an event, and for something whose end we do not see. */
enum { L0_WAITS = 1, L0_WAITS_UNSEEN = 2 };

void l0_prepare_causes(double resolution);
void l0_note_wait(struct l0_list *list, uint8_t kind);
void l0_note_waits(struct l0_list *list, uint32_t count, const ze_event_handle_t *events);

/* The id is that of the command that ended, or UINT64_MAX for a signal by the host. */
void l0_note_cause(uint64_t time, uint64_t id);
void l0_note_unknown_end(struct l0_mark mark, uint64_t submitted);
void l0_note_progress(struct l0_queue *queue);

/* Whether anything between those times could have let that command start. */
bool l0_may_have_cause(struct l0_mark mark, uint64_t from, uint64_t to);

/* ---- events.c */

struct l0_event *l0_event_of(ze_event_handle_t handle);
void l0_stop_following(struct l0_event *event);

/* ---- spares.c: what we keep in each context. Borrowing gives NULL if the driver refuses. */

struct l0_event *l0_borrow_event(ze_context_handle_t context);
struct l0_event *l0_borrow_plain_event(ze_context_handle_t context);
bool l0_give_slot(struct l0_event *own);
bool l0_is_alive(const struct l0_event *own);

/* The borrower is its first holder, and it goes home when the last has let go. Both take NULL. */
struct l0_event *l0_hold(struct l0_event *own);
void l0_release(struct l0_event *own);

/* From now on, the driver does not make the event counter-based. */
void l0_keep_ordinary(struct l0_event *event, const struct l0_list *list);

/* Whether the context has had lists, and none of them, nor any queue, lets commands overlap. */
enum l0_order { L0_IN_ORDER = 1, L0_OVERLAPPING = 2 };
void l0_note_order(ze_context_handle_t context, enum l0_order order);
bool l0_is_all_in_order(ze_context_handle_t context);

void l0_destroy_spares(ze_context_handle_t context);

/* ---- checkpoints.c */

/* Device commands that copy an event's timestamps to gate->slot, and then signal `done`. */
struct l0_checkpoint {
  struct l0_event *gate, *done;
  bool once, pending;
  uint64_t covers; /* the id of the latest run that it must see */
  bool open_ended; /* it precedes a reset, which may be waiting for a run that is not submitted yet */
  struct l0_passage passage;
  struct l0_checkpoint *next;
};

/* Whether the list has so many that commands should avoid needing more. */
bool l0_is_short_of_checkpoints(const struct l0_list *list);

/* NULL if the list cannot take one. */
struct l0_checkpoint *l0_borrow_checkpoint(struct l0_list *list);
void l0_return_checkpoint(struct l0_checkpoint *checkpoint);
bool l0_checkpoint_is_done(struct l0_checkpoint *checkpoint);

/* Without the lock. False if the driver refuses; the checkpoint is then gone. */
bool l0_append_checkpoint(struct l0_checkpoint *checkpoint, ze_command_list_handle_t list, ze_event_handle_t event,
                          bool behind_barrier, uint32_t wait_count, ze_event_handle_t *waits);

/* ---- lists.c */

typedef ze_result_t (*l0_capture_query)(ze_command_list_handle_t);

struct l0_list {
  ze_context_handle_t context;
  struct l0_device *device;
  struct l0_queue *queue; /* if it is immediate */
  uint32_t ordinal;
  bool in_order;        /* by its flag */
  bool fixed;           /* it cannot be cloned, changed or replayed by a graph, which would carry our events off */
  uint8_t waits;        /* as a queue's */
  unsigned checkpoints; /* since its last reset */
  struct {
    unsigned commands;
    uint64_t began;
    bool unmarked; /* no marker follows its last command yet */
  } burst;
  struct l0_step *steps;
  size_t step_count, capacity;
  struct {
    l0_capture_query query; /* once it has been in a capture */
    ze_command_list_handle_t handle;
  } capture;
};

struct l0_list *l0_list_of(ze_command_list_handle_t handle);
void l0_keep_step(struct l0_list *list, const struct l0_step *step);

/* Whether each command ends before the next one starts. */
static inline bool l0_is_serial(const struct l0_list *list) {
  return list->in_order || (list->queue && list->queue->synchronous);
}

/* Whether the driver may make an event counter-based when this list signals it. */
static inline bool l0_converts_events(const struct l0_list *list) { return list->queue && list->in_order; }

static inline bool l0_computes(const struct l0_list *list) {
  return list->device && list->ordinal < 64 && list->device->compute_groups >> list->ordinal & 1;
}

/* ---- executions.c */

/* One step reaches the device. It is expected ahead of the driver's call, since another thread may see the
 * event signalled and reset it before that call returns. A forwarded signal has `signal_id` on the queue. */
void l0_expect_step(const struct l0_list *list, const struct l0_step *step, struct l0_mark mark, uint64_t signal_id);
void l0_conclude_step(const struct l0_list *list, const struct l0_step *step, struct l0_mark mark, uint64_t signal_id,
                      bool ok);

/* ---- proxies.c */

/* Gives the former one, whose holder the caller becomes. */
struct l0_event *l0_replace_proxy(struct l0_event *event, struct l0_event *own);

/* ---- capture.c */

/* Lets a capture find the immediate list by the driver's own handle. */
void l0_note_drivers_handle(struct l0_queue *queue);

/* Whether an append with these waits goes into a graph. */
bool l0_is_captured(ze_command_list_handle_t handle, uint32_t wait_count, const ze_event_handle_t *waits);
