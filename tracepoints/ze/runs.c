/* Matches the timestamps that appear in an event with the executions that signal it. */
#include "timing.h"

static struct {
  struct l0_event *first, *last;
  size_t count, count_after_full_pass;
} busy;

/* ---- One event */

void l0_event_init(struct l0_event *event, ze_event_handle_t handle, ze_context_handle_t context) {
  *event = (struct l0_event){.handle = handle, .context = context, .seen = {UINT64_MAX, UINT64_MAX}};
}

/* Keeps the event in the busy list exactly while something is expected of it. */
static void settle(struct l0_event *event) {
  bool expected = event->first_run || event->first_checkpoint;
  if (expected == event->busy)
    return;
  event->busy = expected;
  if (expected) {
    event->previous = busy.last;
    event->next = NULL;
    *(busy.last ? &busy.last->next : &busy.first) = event;
    busy.last = event;
    busy.count++;
  } else {
    *(event->previous ? &event->previous->next : &busy.first) = event->next;
    *(event->next ? &event->next->previous : &busy.last) = event->previous;
    busy.count--;
    if (event->once) {
      event->once = false;
      l0_release(event);
    }
  }
}

static void end_oldest_run(struct l0_event *event, const ze_kernel_timestamp_data_t *stamps) {
  struct l0_run *run = event->first_run;
  if (run->device && stamps)
    l0_write_timing(run, *stamps);
  else if (run->device)
    l0_write_no_timing(run->mark, run->submitted);
  if (!(event->first_run = run->next))
    event->last_run = NULL;
  free(run);
}

static void drop_runs(struct l0_event *event) {
  while (event->first_run)
    end_oldest_run(event, NULL);
}

void l0_confuse(struct l0_event *event) {
  event->confused = true;
  drop_runs(event);
  settle(event);
}

/* A run that is under way has written its start and not yet its end. */
static bool is_new(const struct l0_event *event, ze_kernel_timestamp_data_t stamps) {
  return stamps.kernelStart != event->seen.kernelStart && stamps.kernelEnd != event->seen.kernelEnd;
}

/* An event that no command has stamped holds zeros or, with Intel's driver, ones. */
static bool is_stamped(ze_kernel_timestamp_data_t stamps) { return stamps.kernelStart > 1 && stamps.kernelEnd > 1; }

static void observe(struct l0_event *event, ze_kernel_timestamp_data_t stamps) {
  event->seen = stamps;
  event->signalled = true;
  if (event->first_run)
    end_oldest_run(event, &stamps);
}

static struct l0_checkpoint *take_checkpoint(struct l0_event *event) {
  struct l0_checkpoint *checkpoint = event->first_checkpoint;
  if (!(event->first_checkpoint = checkpoint->next))
    event->last_checkpoint = NULL;
  checkpoint->pending = false;
  return checkpoint;
}

/* Whether the same device's clock could have read `ticks` between the passage and now. */
static bool could_follow(const struct l0_passage *passage, uint64_t ticks) {
  double since = ((ticks - passage->ticks) & passage->device->mask) * passage->device->tick;
  return passage->ticks <= 1 || since <= 1.01 * (thapi_now() - passage->submitted);
}

/* Queues that the program has not ordered pass their checkpoints in any order. So the timestamps may be
 * those of a later run, which got in first... */
static bool is_too_late(const struct l0_checkpoint *checkpoint, ze_kernel_timestamp_data_t stamps) {
  static uint64_t walks;
  checkpoint->passage.queue->visit = ++walks;
  for (struct l0_checkpoint *later = checkpoint->next; later; later = later->next) {
    const struct l0_passage *passage = &later->passage;
    if (passage->queue->visit == walks)
      continue;
    passage->queue->visit = walks;
    if (l0_checkpoint_is_done(later) &&
        (could_follow(passage, stamps.kernelStart) || could_follow(passage, stamps.kernelEnd)))
      return true;
  }
  return false;
}

/* ...or of an earlier one, if this checkpoint got in ahead of the one before. */
static bool is_too_early(const struct l0_event *event, const struct l0_checkpoint *checkpoint,
                         ze_kernel_timestamp_data_t stamps) {
  const struct l0_queue *queue = event->first_run->mark.queue;
  return queue && queue == event->passed.queue && queue != checkpoint->passage.queue &&
         !could_follow(&event->passed, stamps.kernelStart);
}

static bool covers_oldest_run(const struct l0_event *event, const struct l0_checkpoint *checkpoint) {
  return event->first_run && event->first_run->mark.id <= checkpoint->covers;
}

static void read_checkpoints(struct l0_event *event) {
  while (event->first_checkpoint && l0_checkpoint_is_done(event->first_checkpoint)) {
    struct l0_checkpoint *checkpoint = take_checkpoint(event);
    ze_kernel_timestamp_data_t stamps = checkpoint->gate->slot->global;
    bool has_run = checkpoint->open_ended ? event->first_run != NULL : covers_oldest_run(event, checkpoint);
    if (has_run && is_stamped(stamps) && is_new(event, stamps) && !is_too_early(event, checkpoint, stamps) &&
        !(event->scattered && is_too_late(checkpoint, stamps)))
      observe(event, stamps);
    event->passed = checkpoint->passage;
    while (covers_oldest_run(event, checkpoint) && event->first_run->bare) {
      event->signalled = true;
      end_oldest_run(event, NULL);
    }
    if (covers_oldest_run(event, checkpoint)) {
      event->confused = true;
      drop_runs(event);
    }
    if (checkpoint->once)
      l0_return_checkpoint(checkpoint);
  }
}

/* Whether the event shows the end of its oldest run. The driver may wait if that run is counted and unfinished. */
static bool shows_end(const struct l0_event *event, ze_kernel_timestamp_data_t *stamps) {
  ze_kernel_timestamp_result_t result = {0};
  if (REAL(zeEventQueryKernelTimestamp)(event->handle, &result) != ZE_RESULT_SUCCESS)
    return false;
  *stamps = result.global;
  /* A signal command leaves the program's event signalled, with no timestamps. */
  bool plausible = event->home || event->first_run->bare || is_stamped(*stamps);
  return plausible && (!event->signalled || is_new(event, *stamps));
}

/* Whether a marker shows that the run has not ended. Where none can, the event was kept ordinary. */
static bool is_held_back(const struct l0_event *event, const struct l0_run *run) {
  if (!run->counted || l0_has_passed(run->mark))
    return false;
  const struct l0_queue *queue = run->mark.queue;
  return run->marked || queue->synchronous || !event->stays_ordinary ||
         (queue->first_marker && queue->first_marker->vouches < run->mark.id);
}

/* As shows_end, for a run that no marker has vouched for. */
static bool has_ended(const struct l0_event *event, ze_kernel_timestamp_data_t *stamps) {
  return event->first_run && !is_held_back(event, event->first_run) && shows_end(event, stamps);
}

static void harvest(struct l0_event *event, bool finished) {
  read_checkpoints(event);
  /* While a checkpoint is due, the event may hold the timestamps of a run that comes after it. */
  const struct l0_run *run = event->first_checkpoint ? NULL : event->first_run;
  if (run && (finished || !run->counted || l0_has_passed(run->mark))) {
    ze_kernel_timestamp_data_t stamps;
    if (shows_end(event, &stamps))
      observe(event, stamps);
    else if (l0_is_reached(run->mark))
      end_oldest_run(event, NULL);
  }
  settle(event);
}

void l0_harvest(struct l0_event *event) { harvest(event, false); }

void l0_harvest_finished(struct l0_event *event) { harvest(event, true); }

/* Takes whatever the event holds now as nobody's. */
void l0_resynchronise(struct l0_event *event) {
  ze_kernel_timestamp_result_t result = {0};
  if (REAL(zeEventQueryKernelTimestamp)(event->handle, &result) == ZE_RESULT_SUCCESS)
    event->seen = result.global;
  event->signalled = true;
}

bool l0_is_exposed(struct l0_event *event) {
  l0_harvest(event);
  const struct l0_checkpoint *checkpoint = event->last_checkpoint;
  return event->last_run && !(checkpoint && checkpoint->covers >= event->last_run->mark.id);
}

/* The same, when the next signal or reset is here. The program may know of the run's end from another queue. */
static bool is_still_exposed(struct l0_event *event) {
  if (!event->busy || !l0_is_exposed(event))
    return false;
  ze_kernel_timestamp_data_t stamps;
  if (!event->last_run->counted || event->last_run->bare || !has_ended(event, &stamps))
    return true;
  l0_harvest_finished(event);
  return l0_is_exposed(event);
}

static void recover_if_quiet(struct l0_event *event) {
  if (event->confused && !event->first_checkpoint && l0_has_passed(event->quiet)) {
    event->confused = false;
    l0_resynchronise(event);
  }
}

bool l0_is_confused(struct l0_event *event) {
  l0_harvest(event);
  recover_if_quiet(event);
  return event->confused;
}

/* Whether a run that has no checkpoint of its own could leave its timestamps for a pending one to copy. */
static bool may_overtake_checkpoint(const struct l0_event *event, const struct l0_run *run) {
  const struct l0_checkpoint *checkpoint = event->last_checkpoint;
  return !run->bare && checkpoint && (event->scattered || checkpoint->passage.queue != run->mark.queue);
}

void l0_expect_run(struct l0_event *event, struct l0_run expected) {
  bool exposed = is_still_exposed(event);
  /* Intel's signal command writes no timestamps, so its end may never show. */
  if (exposed && event->last_run->bare && !may_overtake_checkpoint(event, &expected)) {
    expected.counted |= expected.bare && event->last_run->counted;
    event->signalled = true;
    l0_cancel_run(event, event->last_run->mark.id);
  } else if (exposed) {
    l0_confuse(event);
  }
  recover_if_quiet(event);
  bool may_be_signalled_elsewhere = (event->confused || event->first_run) &&
                                    event->quiet.queue != expected.mark.queue && !l0_is_reached(event->quiet);
  event->quiet = may_be_signalled_elsewhere ? (struct l0_mark){0} : expected.mark;

  struct l0_run *run = event->confused ? NULL : malloc(sizeof *run);
  if (!run) {
    event->confused = true;
    if (expected.device)
      l0_write_no_timing(expected.mark, thapi_now());
    return;
  }
  if (event->home && event->signalled) { /* ours, in a list that runs again */
    REAL(zeEventHostReset)(event->handle);
    event->signalled = false;
  }
  *run = expected;
  run->submitted = thapi_now();
  *(event->last_run ? &event->last_run->next : &event->first_run) = run;
  event->last_run = run;
  settle(event);
  if (run->device)
    l0_watch(run->device->period);
}

void l0_expect_checkpoint(struct l0_event *event, struct l0_checkpoint *checkpoint, struct l0_queue *queue,
                          struct l0_device *device) {
  l0_harvest(event);
  /* If it is pending, its list is still running from last time. */
  if (checkpoint->pending || !queue || !device) {
    l0_confuse(event);
    return;
  }
  recover_if_quiet(event);
  if (!checkpoint->once) {
    REAL(zeEventHostReset)(checkpoint->done->handle);
    checkpoint->passage.submitted = thapi_now();
  }
  checkpoint->pending = true;
  checkpoint->covers = event->last_run ? event->last_run->mark.id : 0;
  checkpoint->passage.queue = queue;
  checkpoint->passage.device = device;
  checkpoint->next = NULL;
  const struct l0_checkpoint *previous = event->last_checkpoint;
  event->scattered = previous && (event->scattered || previous->passage.queue != queue);
  *(event->last_checkpoint ? &event->last_checkpoint->next : &event->first_checkpoint) = checkpoint;
  event->last_checkpoint = checkpoint;
  settle(event);
}

void l0_expect_wipe(struct l0_event *event) {
  if (is_still_exposed(event) && !event->last_run->bare)
    l0_confuse(event);
}

void l0_cancel_run(struct l0_event *event, uint64_t id) {
  struct l0_run **link = &event->first_run;
  event->last_run = NULL;
  while (*link) {
    struct l0_run *run = *link;
    if (run->mark.id == id) {
      *link = run->next;
      free(run);
    } else {
      event->last_run = run;
      link = &run->next;
    }
  }
  settle(event);
}

void l0_abandon(struct l0_event *event) {
  l0_harvest(event);
  drop_runs(event);
  /* The device may yet use these, so they are not returned. */
  while (event->first_checkpoint)
    take_checkpoint(event);
  settle(event);
}

/* ---- All events */

void l0_abandon_within(const void *owner) {
  for (struct l0_event *event = busy.first, *next; event; event = next) {
    next = event->next;
    if (event->pool == owner || event->context == owner)
      l0_abandon(event);
  }
}

void l0_collect(size_t patience) {
  /* Commands that never finish must not shield ever more finished ones from being harvested. */
  bool full_pass = busy.count > 2 * busy.count_after_full_pass + 64;
  for (struct l0_event *event = busy.first, *next; event && (patience || full_pass); event = next) {
    next = event->next;
    l0_harvest(event);
    patience -= event->busy && patience;
  }
  if (full_pass || busy.count < busy.count_after_full_pass)
    busy.count_after_full_pass = busy.count;
}

static void survey(struct l0_event *event, uint64_t now) {
  read_checkpoints(event);
  /* Each of these follows a checkpoint that is still pending. */
  for (struct l0_run *run = event->first_run ? event->first_run->next : NULL; run; run = run->next)
    run->unfinished = now;
  uint64_t id = event->first_run ? event->first_run->mark.id : 0;
  ze_kernel_timestamp_data_t stamps;
  bool ended = has_ended(event, &stamps);
  harvest(event, ended); /* which may show that the event was reset after the run */
  if (!event->first_run || event->first_run->mark.id != id)
    return;
  if (!ended) {
    event->first_run->unfinished = now;
  } else if (event->first_checkpoint && !event->scattered && covers_oldest_run(event, event->first_checkpoint)) {
    observe(event, stamps); /* the checkpoint may be over a period away */
  }
}

bool l0_survey(size_t patience) {
  uint64_t now = thapi_now();
  for (struct l0_event *event = busy.first, *next; event && patience; event = next) {
    next = event->next;
    survey(event, now);
    patience -= event->busy;
  }
  return busy.first;
}

void l0_note_unread_ends(const struct l0_run *except) {
  for (struct l0_event *event = busy.first; event; event = event->next) {
    const struct l0_run *run = event->first_run;
    if (!run || !run->device || run == except)
      continue;
    struct l0_checkpoint *checkpoint = event->first_checkpoint;
    for (; checkpoint && l0_checkpoint_is_done(checkpoint); checkpoint = checkpoint->next)
      if (is_stamped(checkpoint->gate->slot->global))
        l0_note_unread_end(run, checkpoint->gate->slot->global.kernelEnd);
    ze_kernel_timestamp_data_t stamps;
    if (has_ended(event, &stamps))
      l0_note_unread_end(run, stamps.kernelEnd);
  }
}

void l0_forget_runs(void) {
  for (struct l0_event *event = busy.first; event; event = event->next) {
    event->first_run = event->last_run = NULL;
    event->first_checkpoint = event->last_checkpoint = NULL;
    event->busy = false;
  }
  busy.first = busy.last = NULL;
  busy.count = 0;
}
