/* Instruments one append to a command list: chooses the event that the command signals, and what we append around
 * it. */
#include "timing.h"

/* A marker costs as much as any append. So in a burst, commands that signal nothing share one. */
enum { BURST_COMMANDS = 16, BURST_NANOSECONDS = 1000000 };

/* If the driver would refuse the event, it must get to refuse the command with it. */
static bool takes_counter_event(const struct l0_list *list, const struct l0_event *event) {
  return list->in_order && event->counter_lists & (list->queue ? ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE
                                                               : ZE_EVENT_COUNTER_BASED_FLAG_NON_IMMEDIATE);
}

/* A copy engine can have no checkpoints, but an event that the host resets between uses needs none. */
static bool may_lack_checkpoint(const struct l0_list *list, const struct l0_event *event) {
  bool needs_none = list->queue && !l0_computes(list) && event->recycled && event->appended == L0_UNUSED;
  return !needs_none && l0_is_short_of_checkpoints(list);
}

static bool should_forward(const struct l0_list *list, struct l0_event *event) {
  if (event->program_reads && !event->allows_proxy)
    return false;
  if (event->counter_lists)
    return takes_counter_event(list, event);
  if (!event->readable || event->always_forward || l0_is_serial(list) || may_lack_checkpoint(list, event))
    return true;
  return list->queue && l0_is_confused(event);
}

static bool is_timed_by_event(const struct l0_step *step) { return step->is_command && !step->forwarded; }

/* A checkpoint is needed to save a timing, or to tell the next one from what came before. Ahead of a reset it
 * is useful anyway: the reset may follow a command that is not appended yet. A regular list runs later, so there
 * any earlier use of the event may turn out to be exposed. */
static bool wants_checkpoint(const struct l0_list *list, const struct l0_step *step, struct l0_event *event) {
  bool can_spare = !l0_is_short_of_checkpoints(list);
  if (!list->queue)
    return event->appended == L0_TIMED || (can_spare && (step->resets || event->appended));
  if (l0_is_confused(event))
    return false;
  bool only_signals = step->bare || step->forwarded || step->resets;
  return (l0_is_exposed(event) && !(event->last_run->bare && only_signals)) || (can_spare && step->resets);
}

static void choose_checkpoint(struct l0_list *list, struct l0_step *step, struct l0_event *event) {
  if (l0_is_short_of_checkpoints(list) && (step->resets || event->appended))
    event->always_forward = true;
  if (wants_checkpoint(list, step, event))
    step->checkpoint = l0_borrow_checkpoint(list);
  /* On an immediate list it runs at once, and may copy older timestamps than we read from a pending run. */
  if (step->checkpoint)
    step->checkpoint->open_ended = step->resets && !(list->queue && l0_is_exposed(event));
  event->appended = step->resets ? L0_UNUSED : is_timed_by_event(step) ? L0_TIMED : L0_SIGNALLED;
}

static void choose_events(struct l0_list *list, struct l0_step *step, struct l0_event *event) {
  if (step->is_command && (!step->event || (event && should_forward(list, event))) &&
      (step->own = l0_borrow_event(list->context))) {
    step->own->once = list->queue;
    step->forwarded = step->event;
  }
  /* Ours may be asked about without a marker, or queried as a proxy by a regular list. */
  if (step->own && l0_converts_events(list))
    l0_keep_ordinary(step->own, list);
  if (event && event->readable)
    choose_checkpoint(list, step, event);
  /* Converted, it would make the program's polls wait if we added its timestamps, and our checkpoints in any case.
   * The driver would also run a signal of it as a barrier, whose timestamps could pass for a command's. */
  if (event && (event->readable || event->added_timestamps) && l0_converts_events(list))
    l0_keep_ordinary(event, list);
}

static void update_proxy(struct l0_append *append, struct l0_event *event) {
  if (append->step.resets || !event->program_reads || !event->allows_proxy)
    return;
  append->former_proxy = l0_replace_proxy(event, append->step.own);
  append->replaced_proxy = true;
}

static void settle_proxy(const struct l0_append *append, bool ok) {
  struct l0_event *event = ok ? NULL : l0_event_of(append->step.event);
  if (event)
    l0_release(l0_replace_proxy(event, append->former_proxy));
  l0_release(append->former_proxy);
}

static void add_checkpoint(struct l0_append *append, uint32_t wait_count, ze_event_handle_t *waits) {
  struct l0_step *step = &append->step;
  /* A barrier waits for more than its events, so the checkpoint ahead of it must too. */
  bool behind_barrier = step->command.kind == THAPI_BARRIER && !l0_is_serial(append->list);
  l0_unlock();
  if (!l0_append_checkpoint(step->checkpoint, append->handle, step->event, behind_barrier, wait_count, waits))
    step->checkpoint = NULL;
  l0_lock();
}

/* Gives the marker that goes ahead of the step, if any. Whatever the program can see signalled has a marker
 * ahead of it, so that the program finds the timings ready and the list idle. */
static ze_event_handle_t choose_markers(struct l0_append *append, bool waits) {
  struct l0_list *list = append->list;
  struct l0_step *step = &append->step;
  uint64_t now = thapi_now();
  append->harvests = ++list->burst.commands >= BURST_COMMANDS || now - list->burst.began > BURST_NANOSECONDS;
  if (append->harvests) {
    list->burst.commands = 0;
    list->burst.began = now;
  }
  if (step->own && (step->forwarded || waits || append->harvests || !step->own->stays_ordinary)) {
    append->marker = l0_new_marker((struct l0_mark){list->queue, append->id}, list->context);
    step->marked = append->marker != NULL;
    list->burst.unmarked = !step->marked;
    return NULL;
  }
  bool is_due = list->burst.unmarked && step->event && !step->resets;
  list->burst.unmarked = step->is_command || (list->burst.unmarked && !is_due);
  return is_due ? l0_new_marker((struct l0_mark){list->queue, list->queue->submitted}, list->context) : NULL;
}

/* On an immediate list an append takes two ids: the second is for a forwarded signal. */
static ze_event_handle_t submit(struct l0_append *append, bool waits) {
  const struct l0_list *list = append->list;
  append->id = thapi_new_command_ids(2);
  if (!list)
    return NULL;
  bool needs_markers = l0_converts_events(list) && !list->queue->synchronous;
  ze_event_handle_t ahead = needs_markers ? choose_markers(append, waits) : NULL;
  l0_expect_step(list, &append->step, (struct l0_mark){list->queue, append->id}, append->id + THAPI_ID_STEP);
  return ahead;
}

ze_event_handle_t l0_append_begin(struct l0_append *append, ze_command_list_handle_t handle, ze_event_handle_t signal,
                                  uint32_t wait_count, ze_event_handle_t *waits) {
  struct l0_step *step = &append->step;
  append->handle = handle;
  append->harvests = true;
  step->event = signal;
  bool timing = thapi_is_timing();
  l0_lock();
  struct l0_list *list = append->list = l0_list_of(handle);
  struct l0_event *event = l0_event_of(signal);
  append->captured = l0_is_captured(handle, wait_count, waits);
  if (event && !step->resets)
    event->captured_on = append->captured ? handle : NULL;
  if (append->captured) {
    if (event)
      l0_stop_following(event);
    if (event && event->added_timestamps) /* the graph may run on any kind of list */
      l0_keep_ordinary(event, list);
    l0_unlock();
    return signal;
  }

  l0_note_waits(list, wait_count, waits);
  if (timing && list && list->fixed)
    choose_events(list, step, event);
  if (event)
    update_proxy(append, event);
  if (step->own)
    signal = step->own->handle;
  if (step->checkpoint)
    add_checkpoint(append, wait_count, waits);
  ze_event_handle_t marker = timing && (!list || list->queue) ? submit(append, wait_count) : NULL;
  l0_unlock();
  if (marker)
    REAL(zeCommandListAppendSignalEvent)(handle, marker);
  return signal;
}

/* A wait for our event in place of the barrier would keep that event from being used again once it is seen. */
static ze_result_t forward_signal(const struct l0_append *append) {
  ze_result_t result = ZE_RESULT_SUCCESS;
  if (!(append->list && l0_is_serial(append->list)) && append->step.command.kind != THAPI_BARRIER)
    result = REAL(zeCommandListAppendBarrier)(append->handle, NULL, 0, NULL);
  return result ? result : REAL(zeCommandListAppendSignalEvent)(append->handle, append->step.event);
}

static void record(struct l0_list *list, const struct l0_step *step, bool ok) {
  if (ok) {
    l0_keep_step(list, step);
    return;
  }
  l0_release(step->own);
  /* The checkpoint is in the list all the same. Taking it for a reset that follows loses nothing. */
  if (step->checkpoint)
    l0_keep_step(list, &(struct l0_step){.resets = true, .event = step->event, .checkpoint = step->checkpoint});
}

ze_result_t l0_append_end(struct l0_append *append, ze_result_t result) {
  struct l0_list *list = append->list;
  bool ok = result == ZE_RESULT_SUCCESS;
  if (append->captured)
    return result;
  if (append->marker)
    REAL(zeCommandListAppendSignalEvent)(append->handle, append->marker);
  if (ok && append->step.forwarded)
    result = forward_signal(append);

  l0_lock();
  if (append->replaced_proxy)
    settle_proxy(append, ok);
  if (list && !list->queue) {
    record(list, &append->step, ok);
  } else {
    uint64_t signal_id = append->id ? append->id + THAPI_ID_STEP : 0;
    l0_conclude_step(list, &append->step, (struct l0_mark){list ? list->queue : NULL, append->id}, signal_id, ok);
    if (list)
      l0_submitted((struct l0_mark){list->queue, signal_id});
    if (append->harvests)
      l0_collect(1);
  }
  l0_unlock();
  return result;
}

void l0_list_waits(ze_command_list_handle_t handle, uint32_t count, const ze_event_handle_t *events) {
  l0_lock();
  if (!l0_is_captured(handle, count, events))
    l0_note_waits(l0_list_of(handle), count, events);
  l0_unlock();
}

void l0_list_waits_unseen(ze_command_list_handle_t handle) {
  l0_lock();
  l0_note_wait(l0_list_of(handle), L0_WAITS_UNSEEN);
  l0_unlock();
}
