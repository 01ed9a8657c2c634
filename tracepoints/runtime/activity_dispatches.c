/* Holds each dispatch that the library reports until its command can be known, and then delivers its record. */
#include "activity_dispatches.h"

/* How long a dispatch waits for a call in progress, in nanoseconds. A call that lasts longer is taken to be waiting
 * for the device. The last is for a launch that may have caused the dispatch. */
#define PATIENCE 50000000
#define LAUNCH_PATIENCE 250000000
#define STALL_PATIENCE 1000000000

/* ---- Decisions. Every static function in this file needs the lock. */

static void deliver(struct thapi_activities *self, struct dispatch *dispatch) {
  if (dispatch->key)
    add_record(self, dispatch->key, &dispatch->record);
  else if (dispatch->wanted)
    write_row(self, NULL, dispatch->record);
  thapi_map_remove(&self->dispatches, dispatch->id);
  free(dispatch);
}

/* Puts the calls in progress in doubt. Returns the command that the dispatch counts for, or NULL if it counts for the
 * stalled launch. */
static struct thapi_open_command *allow_for_stall(struct thapi_activities *self, struct dispatch *dispatch,
                                                  struct thapi_open_command *stalled,
                                                  struct thapi_open_command *matched) {
  for (struct thapi_open_command *each = self->in_call; each; each = each->next_in_call)
    each->in_doubt |= each->id < dispatch->horizon && !each->saw_its_own;
  if (matched && matched->function) /* one without was made up for a doorbell outside any call */
    return matched;
  dispatch->wanted |= !thapi_is_silent_id(stalled->id);
  stalled->unmatched++, stalled->unmatched_names |= name_bit(dispatch->name_id);
  return NULL;
}

/* `stalled` is NULL, or a launch that may have caused the dispatch and has not returned in time. */
static void decide(struct thapi_activities *self, struct dispatch *dispatch, struct thapi_open_command *stalled) {
  struct verdict verdict = match(self, dispatch);
  if (stalled)
    verdict = (struct verdict){allow_for_stall(self, dispatch, stalled, verdict.command), false};
  struct thapi_open_command *command = verdict.command, *reporter = dispatch->reporter;
  if (command) {
    dispatch->wanted = !thapi_is_silent_id(command->id);
    if (verdict.sure)
      dispatch->key = correlate_locked(self, command, 0);
    else
      command->flags |= THAPI_MAY_BE_EMPTY;
    if (verdict.sure && command->lane) /* a graph's branches may run on several */
      command->lane->hardware = dispatch->hardware | (is_launch(command) ? 0 : command->lane->hardware);
    if (command->pending && (command->kernels ? !dispatch->is_runtimes : is_blit(dispatch)))
      count_dispatch(self, command);
    if (command != reporter)
      close_if_complete(self, command);
  }
  if (reporter)
    reporter->undecided--, close_if_complete(self, reporter);
  tidy_lanes(self, dispatch->horizon);
  dispatch->decided = true;
  if (dispatch->has_record)
    deliver(self, dispatch);
}

/* ---- Calls in progress. What a command is becomes known only when its call returns. */

static bool may_launch(const struct thapi_open_command *call) {
  return !call->function || strstr(call->function, "Launch");
}

static bool awaits_a_call(struct thapi_activities *self, const struct dispatch *dispatch) {
  for (const struct thapi_open_command *each = self->in_call; each; each = each->next_in_call)
    if (each->id < dispatch->horizon && thapi_now() < dispatch->time + (may_launch(each) ? LAUNCH_PATIENCE : PATIENCE))
      return true;
  return false;
}

static bool is_in_reporters_launch(const struct dispatch *dispatch) {
  return dispatch->reporter && !dispatch->reporter->described && may_launch(dispatch->reporter);
}

/* A launch in progress that competes with another command for the dispatch: the reporter, if it may have seen that
 * command's kernel, or else any that may have left its packet for the reporter's doorbell. */
static struct thapi_open_command *stalled_launch(struct thapi_activities *self, const struct dispatch *dispatch) {
  struct thapi_open_command *reporter = dispatch->reporter, *found = NULL;
  if (!self->in_call || dispatch->is_runtimes || is_surely_reporters(dispatch) || is_older_work(self, dispatch))
    return NULL;
  if (is_in_reporters_launch(dispatch) && may_be_anothers(self, dispatch))
    return reporter;
  for (struct thapi_open_command *each = self->in_call; each; each = each->next_in_call)
    if (each != reporter && may_launch(each) && !each->saw_its_own && each->id < dispatch->horizon)
      found = found && (each->seen_kernels || each->unmatched) ? found : each;
  return found;
}

/* Decides in the order of the reports, except that a launch which blocks holds back only its own kernels. */
void decide_dispatches(struct thapi_activities *self, bool last) {
  struct dispatch **at = &self->undecided, *skipped = NULL;
  for (struct dispatch *dispatch; (dispatch = *at);) {
    struct thapi_open_command *stalled = stalled_launch(self, dispatch);
    if (!last && (stalled ? thapi_now() < dispatch->time + STALL_PATIENCE : awaits_a_call(self, dispatch)))
      break;
    if (!last && stalled != dispatch->reporter && is_in_reporters_launch(dispatch) && !is_older_work(self, dispatch)) {
      dispatch->reporter->saw_its_own |= !stalled && !dispatch->is_runtimes && dispatch->reporter->seen_kernels == 1;
      skipped = dispatch, at = &dispatch->next;
      continue;
    }
    if (!(*at = dispatch->next))
      self->latest = skipped;
    decide(self, dispatch, stalled);
  }
  if (last)
    empty_lanes(self);
  self->decided_last |= last;
}

void call_began(struct thapi_activities *self, struct thapi_open_command *command) {
  unsigned calls = 0;
  command->next_in_call = self->in_call;
  for (self->in_call = command; command; command = command->next_in_call)
    calls++;
  self->most_calls = calls > self->most_calls ? calls : self->most_calls;
}

void call_ended(struct thapi_activities *self, struct thapi_open_command *command) {
  struct thapi_open_command **at = &self->in_call;
  while (*at && *at != command)
    at = &(*at)->next_in_call;
  if (*at)
    *at = command->next_in_call;
  for (struct dispatch *each = self->undecided; !command->described && each; each = each->next)
    each->reporter = each->reporter == command ? NULL : each->reporter;
  if (command->described && command->function && !self->decided_last)
    expect_dispatches(self, command);
  decide_dispatches(self, false);
}

bool thapi_activities_await_dispatches(struct thapi_activities *self) {
  pthread_mutex_lock(&self->lock);
  bool any = self->pending_lanes;
  pthread_mutex_unlock(&self->lock);
  return any;
}

/* A command that stayed pending would take the next launch's kernel, and every later match would be off by one. */
void thapi_activities_drained(struct thapi_activities *self, uint64_t device, uint64_t queue, uint64_t id) {
  pthread_mutex_lock(&self->lock);
  decide_dispatches(self, false);
  for (struct lane *lane = self->undecided ? NULL : self->pending_lanes; lane; lane = lane->next)
    drop_stale(self, lane, device, queue, id);
  tidy_lanes(self, UINT64_MAX);
  pthread_mutex_unlock(&self->lock);
}

/* ---- What the library reports */

static struct dispatch *new_dispatch(struct thapi_activities *self, struct dispatch contents) {
  struct dispatch *dispatch = self->decided_last ? NULL : malloc(sizeof *dispatch);
  if (!dispatch || !thapi_map_put(&self->dispatches, contents.id, dispatch))
    return free(dispatch), NULL;
  *dispatch = contents;
  return dispatch;
}

void thapi_activity_expect_kernels(struct thapi_open_command *command, unsigned count) { command->kernels = count; }

bool thapi_activity_dispatched(struct thapi_activities *self, uint64_t id, const struct thapi_activity *what,
                               bool is_runtimes, bool adopt_untraced) {
  struct thapi_open_command *reporter = current_command(self);
  bool was_silent = thapi_thread.silent;
  adopt_untraced &= !reporter;
  if (adopt_untraced)
    thapi_begin_recording(), reporter = thapi_activity_begin(self, NULL);
  struct dispatch contents = {.reporter = reporter,
                              .id = id,
                              .time = thapi_now(),
                              .name_id = what->name ? thapi_unwritten_name_id(what->name) : 0,
                              .hardware = 1ull << what->work.queue % 64,
                              .horizon = thapi_new_command_id() & ~1ull,
                              .record = *what,
                              .is_runtimes = is_runtimes,
                              .wanted = reporter && !thapi_is_silent_id(reporter->id)};
  pthread_mutex_lock(&self->lock);
  struct dispatch *dispatch = new_dispatch(self, contents);
  if (dispatch) {
    *(self->undecided ? &self->latest->next : &self->undecided) = dispatch;
    self->latest = dispatch;
  }
  if (dispatch && reporter) {
    reporter->undecided++;
    reporter->seen_kernels += !is_runtimes;
    reporter->seen_blits += is_blit(dispatch);
  }
  pthread_mutex_unlock(&self->lock);
  if (adopt_untraced && reporter)
    issue_untraced(reporter);
  thapi_thread.silent = was_silent;
  return dispatch;
}

bool thapi_activity_dispatch_correlated(struct thapi_activities *self, uint64_t id, uint64_t key) {
  pthread_mutex_lock(&self->lock);
  bool is_kept = key && new_dispatch(self, (struct dispatch){.id = id, .key = key, .decided = true});
  pthread_mutex_unlock(&self->lock);
  return is_kept;
}

bool thapi_activity_add_dispatch(struct thapi_activities *self, uint64_t id, const struct thapi_activity *record) {
  if (!thapi_thread.calls_until_check--)
    thapi_wait_for_room();
  pthread_mutex_lock(&self->lock);
  struct dispatch *dispatch = thapi_map_get(&self->dispatches, id);
  if (dispatch) {
    dispatch->record = *record;
    dispatch->has_record = true;
    if (dispatch->decided)
      deliver(self, dispatch);
  }
  pthread_mutex_unlock(&self->lock);
  return dispatch;
}
