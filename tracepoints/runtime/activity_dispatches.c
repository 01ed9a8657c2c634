/* Correlates each kernel dispatch with its command, where the thread that reports the dispatch need not have
 * launched it.
 *
 * On ROCm, streams share hardware queues, and whoever rings a queue's doorbell reports its oldest packets: another
 * thread's, or those that had to wait for room. So the command in progress on that thread, the reporter, is only a
 * hint. A command's kernels are pending from the end of its call until they are reported, and each stream's are
 * reported in order. If the match is in doubt, one candidate stops waiting, and the record is written without a
 * command. */
#include <stddef.h>

#include "activity_state.h"

/* How long a dispatch waits for a call in progress, in nanoseconds. A call that lasts longer is taken to be waiting
 * for the device. The last is for a launch that may have caused the dispatch. */
#define PATIENCE 50000000
#define LAUNCH_PATIENCE 250000000
#define STALL_PATIENCE 1000000000

enum { DEEPEST_SEARCH = 256 }; /* in a lane, for one dispatch */

/* The commands of one stream that have dispatches pending, in the order in which their calls began. */
struct lane {
  struct lane *next; /* among those that are listed */
  struct thapi_open_command *first, **end;
  struct thapi_open_command *first_launch; /* or a command ahead of it; NULL if there is no launch */
  uint64_t hardware;                       /* a bit for each hardware queue that it is known to use */
  bool listed;
  bool in_doubt; /* its kernels may have been exchanged with another lane's */
};

struct dispatch {
  struct dispatch *next;               /* among the undecided */
  struct thapi_open_command *reporter; /* in progress on the thread that reported it */
  uint64_t id, time, name_id, hardware;
  uint64_t horizon; /* an id above those of all commands that had begun */
  uint64_t key;     /* of its command */
  struct thapi_activity record;
  bool is_runtimes, decided, wanted, has_record;
};

/* ---- Pending dispatches. Every static function in this file needs the lock. */

static bool is_launch(const struct thapi_open_command *command) { return command->description.kind == THAPI_KERNEL; }

static bool precedes(const struct thapi_open_command *one, const struct thapi_open_command *other) {
  return one->returned < other->id;
}

/* Whether exactly the command's own dispatches seem to have been reported during its call. */
static bool was_reported_promptly(const struct thapi_open_command *command) {
  bool needs_blit = is_transfer(&command->description) && command->pending;
  return command->seen_kernels == command->kernels && (command->seen_blits || !needs_blit);
}

static struct lane *lane_of(struct thapi_activities *self, const struct thapi_command *description) {
  uint64_t key = description->queue ^ description->device; /* each device has a default stream */
  struct lane *lane = thapi_map_get(&self->lanes, key);
  if (lane || !(lane = malloc(sizeof *lane)))
    return lane;
  *lane = (struct lane){.end = &lane->first};
  return thapi_map_put(&self->lanes, key, lane) ? lane : (free(lane), NULL);
}

/* Other transfers may be the host's work or a copy engine's. */
static bool must_blit(const struct thapi_open_command *command) {
  const struct thapi_command *asked = &command->description;
  return is_transfer(asked) && asked->bytes && !command->correlations && asked->destination == THAPI_MEMORY_DEVICE &&
         (asked->kind == THAPI_FILL || asked->source == THAPI_MEMORY_DEVICE);
}

/* Passes only the commands that began during its call. */
static void join_lane(struct thapi_open_command *command) {
  struct lane *lane = command->lane;
  struct thapi_open_command **at = lane->end;
  while (at != &lane->first) {
    struct thapi_open_command *ahead = (void *)((char *)at - offsetof(struct thapi_open_command, next_pending));
    if (ahead->id < command->id)
      break;
    at = ahead->pending_link;
  }
  if ((command->next_pending = *at))
    command->next_pending->pending_link = &command->next_pending;
  else
    lane->end = &command->next_pending;
  *(command->pending_link = at) = command;
  if (!lane->first_launch || command->id < lane->first_launch->id)
    lane->first_launch = command;
}

static uint64_t name_bit(uint64_t name_id) { return 1ull << name_id % 61; }

/* Those that were taken for a stalled launch's are not its own if they have other names. */
static unsigned kernels_written_without(const struct thapi_open_command *command) {
  uint64_t name_id = command->description.name_id;
  bool is_named = command->unmatched && is_launch(command) && name_id != thapi_unwritten_name_id(command->function);
  return is_named && !(command->unmatched_names & name_bit(name_id)) ? 0 : command->unmatched;
}

static void expect_dispatches(struct thapi_activities *self, struct thapi_open_command *command) {
  struct lane *lane = command->lane = lane_of(self, &command->description);
  if (is_launch(command))
    command->kernels = 1;
  unsigned written = kernels_written_without(command);
  command->flags |= written ? THAPI_MAY_BE_EMPTY : 0;
  unsigned awaited = command->kernels > written ? command->kernels - written : 0;
  if (!lane || !(command->pending = awaited + must_blit(command)))
    return;
  join_lane(command);
  if (!lane->listed)
    lane->next = self->pending_lanes, self->pending_lanes = lane;
  lane->listed = true;
}

static void leave_lane(struct thapi_open_command *command) {
  struct lane *lane = command->lane;
  if (lane->first_launch == command)
    lane->first_launch = command->next_pending;
  if ((*command->pending_link = command->next_pending))
    command->next_pending->pending_link = command->pending_link;
  else
    lane->end = command->pending_link;
  command->pending = 0;
}

/* The transfers ahead of a kernel in its stream have had their turn, so they needed no kernel after all. */
static void count_dispatch(struct thapi_activities *self, struct thapi_open_command *command) {
  for (struct thapi_open_command *ahead = command->lane->first, *next; command->kernels && ahead != command;
       ahead = next) {
    next = ahead->next_pending;
    if (!ahead->kernels && precedes(ahead, command))
      leave_lane(ahead), close_if_complete(self, ahead);
  }
  if (!--command->pending)
    leave_lane(command);
}

/* A doubt between lanes ends once none of them has anything pending from before this dispatch. */
static void tidy_lanes(struct thapi_activities *self, uint64_t horizon) {
  bool doubt_lasts = false;
  for (struct lane *lane = self->pending_lanes; lane; lane = lane->next)
    doubt_lasts |= lane->in_doubt && lane->first && lane->first->id < horizon;
  for (struct lane **at = &self->pending_lanes, *lane; (lane = *at);) {
    lane->in_doubt &= doubt_lasts;
    if ((lane->listed = lane->first || lane->in_doubt))
      at = &lane->next;
    else
      *at = lane->next;
  }
}

/* ---- The commands that could have caused a dispatch */

static bool is_blit(const struct dispatch *dispatch) { return is_transfer(&dispatch->record.work); }

static bool fits(const struct thapi_open_command *command, const struct dispatch *dispatch) {
  const struct thapi_command *asked = &command->description, *done = &dispatch->record.work;
  if (is_blit(dispatch) || is_transfer(asked))
    return asked->kind == done->kind;
  if (!is_launch(command)) /* a graph, whose kernels may be any */
    return command == dispatch->reporter || command->lane->hardware & dispatch->hardware || command->lane->in_doubt ||
           !was_reported_promptly(command);
  return !memcmp(asked->grid, done->grid, sizeof asked->grid) &&
         (asked->name_id == dispatch->name_id || asked->name_id == thapi_unwritten_name_id(command->function));
}

static bool is_near(const struct lane *lane, const struct dispatch *dispatch) {
  bool is_reporters = dispatch->reporter && dispatch->reporter->lane == lane;
  return is_reporters || lane->in_doubt || !lane->hardware || lane->hardware & dispatch->hardware;
}

enum reach {
  NEXT_IN_LINE,  /* of the streams that may be on this hardware queue */
  ANY_LAUNCH,    /* the first that fits, in each stream */
  ANY_THAT_FITS, /* likewise, with graphs */
};

/* Lists them through `next_candidate`. Calls that overlap may have reached their stream in any order, so the search
 * ends with the last that began before `head` returned. */
static struct thapi_open_command *candidates(struct thapi_activities *self, const struct dispatch *dispatch,
                                             enum reach reach) {
  struct thapi_open_command *found = NULL;
  for (struct lane *lane = self->pending_lanes; lane; lane = lane->next) {
    if (reach == NEXT_IN_LINE && !is_near(lane, dispatch))
      continue;
    while (lane->first_launch && !is_launch(lane->first_launch))
      lane->first_launch = lane->first_launch->next_pending;
    struct thapi_open_command *head = NULL, *each = reach == ANY_LAUNCH ? lane->first_launch : lane->first;
    for (unsigned steps = DEEPEST_SEARCH + self->most_calls; each && steps--; each = each->next_pending) {
      if (each->id > dispatch->horizon || (head && precedes(head, each)))
        break;
      bool is_fit = fits(each, dispatch) && (reach != ANY_LAUNCH || is_launch(each));
      if (is_fit)
        each->next_candidate = found, found = each;
      bool has_turn = is_fit || (reach == NEXT_IN_LINE && !each->in_doubt && (each->kernels || is_blit(dispatch)));
      if (has_turn && (!head || each->returned < head->returned))
        head = each;
    }
  }
  return found;
}

static struct thapi_open_command *oldest(struct thapi_open_command *listed) {
  struct thapi_open_command *first = listed;
  for (; listed; listed = listed->next_candidate)
    first = listed->id < first->id ? listed : first;
  return first;
}

/* Counting a dispatch for this one leaves the others as much time as any of them may need. */
static struct thapi_open_command *first_to_return(struct thapi_open_command *listed) {
  struct thapi_open_command *first = listed;
  for (; listed; listed = listed->next_candidate)
    first = listed->returned < first->returned ? listed : first;
  return first;
}

/* Whether each of them ran beside the reporter, and saw its own kernels. */
static bool none_is_late(const struct thapi_open_command *listed, const struct thapi_open_command *reporter) {
  for (; listed; listed = listed->next_candidate)
    if (!was_reported_promptly(listed) || precedes(listed, reporter))
      return false;
  return true;
}

/* Whether older work is still to be reported on the reporter's stream or hardware queue. */
static bool is_behind(struct thapi_activities *self, const struct dispatch *dispatch) {
  const struct thapi_open_command *reporter = dispatch->reporter;
  for (const struct lane *lane = self->pending_lanes; lane; lane = lane->next) {
    if (lane != reporter->lane && !(lane->hardware & dispatch->hardware))
      continue;
    for (const struct thapi_open_command *each = lane->first; each && each->id < reporter->id;
         each = each->next_pending)
      if (precedes(each, reporter))
        return true;
  }
  return false;
}

/* ---- Decisions */

struct verdict {
  struct thapi_open_command *command; /* unless `sure`, it only counts the dispatch as no longer pending */
  bool sure;
};

/* For a dispatch that no command awaits: a kernel of the runtime or of a library, or one under an unknown name. */
static struct verdict by_reporter(struct thapi_activities *self, const struct dispatch *dispatch) {
  struct thapi_open_command *reporter = dispatch->reporter;
  if (!reporter || reporter->in_doubt || is_behind(self, dispatch))
    return (struct verdict){0};
  const struct thapi_command *asked = &reporter->description;
  bool is_prompt = was_reported_promptly(reporter);
  bool may_be_its = dispatch->is_runtimes ? is_prompt || !(reporter->kernels || is_transfer(asked))
                    : is_launch(reporter) ? is_prompt && reporter->pending
                                          : reporter->described && !is_transfer(asked) && !reporter->kernels;
  return (struct verdict){may_be_its ? reporter : NULL, may_be_its};
}

/* A transfer takes any number of the runtime's kernels, so those that are late cannot be shared out. */
static struct verdict of_blit(struct thapi_activities *self, const struct dispatch *dispatch) {
  struct thapi_open_command *listed = candidates(self, dispatch, NEXT_IN_LINE), *reporter = dispatch->reporter;
  struct verdict verdict = by_reporter(self, dispatch);
  bool is_other_kind = reporter && reporter->description.kind != THAPI_OTHER && !fits(reporter, dispatch);
  if (verdict.sure && !is_other_kind && none_is_late(listed, reporter))
    return verdict;
  for (struct thapi_open_command *each = listed; each; each = each->next_candidate)
    each->in_doubt = true;
  return (struct verdict){verdict.sure && reporter->pending && fits(reporter, dispatch) ? reporter : oldest(listed),
                          false};
}

static struct verdict of_kernel(struct thapi_activities *self, const struct dispatch *dispatch) {
  struct thapi_open_command *listed = candidates(self, dispatch, NEXT_IN_LINE), *reporter = dispatch->reporter;
  if (!listed && !(listed = candidates(self, dispatch, ANY_THAT_FITS)))
    return by_reporter(self, dispatch);

  struct thapi_open_command *first = oldest(listed);
  bool in_order = true, has_reporter = false, in_doubt = false, across_lanes = false;
  for (const struct thapi_open_command *each = listed; each; each = each->next_candidate) {
    in_order &= each == first || (precedes(first, each) && first->lane->hardware == dispatch->hardware);
    has_reporter |= each == reporter;
    in_doubt |= each->in_doubt || each->lane->in_doubt;
    across_lanes |= each->lane != first->lane || each->lane->in_doubt;
  }
  if (!in_doubt && in_order)
    return (struct verdict){first, true};
  if (!in_doubt && has_reporter && none_is_late(listed, reporter))
    return (struct verdict){reporter, true};

  for (struct thapi_open_command *each = listed; each; each = each->next_candidate)
    each->in_doubt = true, each->lane->in_doubt |= across_lanes;
  first = first_to_return(listed);
  /* Any later kernel can count for a graph, but not for a launch. */
  if (!is_launch(first) && (listed = candidates(self, dispatch, ANY_LAUNCH)))
    first = first_to_return(listed), first->lane->in_doubt |= across_lanes;
  return (struct verdict){first, false};
}

static void deliver(struct thapi_activities *self, struct dispatch *dispatch) {
  if (dispatch->key)
    add_record(self, dispatch->key, &dispatch->record);
  else if (dispatch->wanted)
    write_row(self, NULL, dispatch->record);
  thapi_map_remove(&self->dispatches, dispatch->id);
  free(dispatch);
}

/* `stalled` is NULL, or a launch that may have caused the dispatch and has not returned in time. */
static void decide(struct thapi_activities *self, struct dispatch *dispatch, struct thapi_open_command *stalled) {
  struct verdict verdict = is_blit(dispatch)       ? of_blit(self, dispatch)
                           : dispatch->is_runtimes ? by_reporter(self, dispatch)
                                                   : of_kernel(self, dispatch);
  struct thapi_open_command *command = verdict.command, *reporter = dispatch->reporter;
  verdict.sure &= !stalled;
  for (struct thapi_open_command *each = self->in_call; stalled && each; each = each->next_in_call)
    each->in_doubt |= each->id < dispatch->horizon && !each->saw_its_own;
  if (stalled && command && !command->function) /* made up for a doorbell outside any call */
    command = NULL;
  if (stalled && !command) {
    dispatch->wanted |= !thapi_is_silent_id(stalled->id);
    stalled->unmatched++, stalled->unmatched_names |= name_bit(dispatch->name_id);
  }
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

static bool is_surely_reporters(const struct dispatch *dispatch) {
  const struct thapi_open_command *reporter = dispatch->reporter;
  return reporter && reporter->pending && !reporter->in_doubt && reporter->seen_kernels == reporter->kernels &&
         fits(reporter, dispatch);
}

/* Whether the dispatch is next in line for a command whose packets are ahead of those of every call in progress. */
static bool is_older_work(struct thapi_activities *self, const struct dispatch *dispatch) {
  const struct thapi_open_command *first = oldest(candidates(self, dispatch, NEXT_IN_LINE));
  if (!first || first->in_doubt || first->lane->in_doubt || first->lane->hardware != dispatch->hardware)
    return false;
  for (const struct thapi_open_command *each = self->in_call; each; each = each->next_in_call)
    if (!precedes(first, each))
      return false;
  return true;
}

/* A launch in progress that competes with another command for the dispatch: the reporter, if it may have seen that
 * command's kernel, or else any that may have left its packet for the reporter's doorbell. */
static struct thapi_open_command *stalled_launch(struct thapi_activities *self, const struct dispatch *dispatch) {
  struct thapi_open_command *reporter = dispatch->reporter, *found = NULL;
  if (!self->in_call || dispatch->is_runtimes || is_surely_reporters(dispatch) || is_older_work(self, dispatch))
    return NULL;
  if (is_in_reporters_launch(dispatch)) {
    const struct thapi_open_command *listed = candidates(self, dispatch, ANY_THAT_FITS);
    if (listed && (reporter->seen_kernels > 1 || !none_is_late(listed, reporter)))
      return reporter;
  }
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
  for (; last && self->pending_lanes; self->pending_lanes = self->pending_lanes->next)
    *self->pending_lanes = (struct lane){.next = self->pending_lanes->next, .end = &self->pending_lanes->first};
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

/* A command in doubt is kept: its kernel may have been counted for another, whose kernel it must then take. */
static void drop_stale(struct thapi_activities *self, struct lane *lane, uint64_t device, uint64_t queue, uint64_t id) {
  for (struct thapi_open_command *each = lane->first, *next; each && each->id < id; each = next) {
    next = each->next_pending;
    if (each->in_doubt || lane->in_doubt || each->description.device != device ||
        (queue && each->description.queue != queue))
      return;
    if (each->returned < (id & ~1ull))
      leave_lane(each), close_if_complete(self, each);
  }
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
