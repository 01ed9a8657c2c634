/* Chooses the pending command that caused a dispatch. */
#include "activity_dispatches.h"

enum { DEEPEST_SEARCH = 256 }; /* in a lane, for one dispatch */

/* ---- The commands that could have caused a dispatch */

/* Whether exactly the command's own dispatches seem to have been reported during its call. */
static bool was_reported_promptly(const struct thapi_open_command *command) {
  bool needs_blit = is_transfer(&command->description) && command->pending;
  return command->seen_kernels == command->kernels && (command->seen_blits || !needs_blit);
}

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

/* ---- The choice among them */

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

struct verdict match(struct thapi_activities *self, const struct dispatch *dispatch) {
  return is_blit(dispatch)       ? of_blit(self, dispatch)
         : dispatch->is_runtimes ? by_reporter(self, dispatch)
                                 : of_kernel(self, dispatch);
}

/* ---- Whether a launch in progress could change that choice */

bool is_surely_reporters(const struct dispatch *dispatch) {
  const struct thapi_open_command *reporter = dispatch->reporter;
  return reporter && reporter->pending && !reporter->in_doubt && reporter->seen_kernels == reporter->kernels &&
         fits(reporter, dispatch);
}

/* Whether the dispatch is next in line for a command whose packets are ahead of those of every call in progress. */
bool is_older_work(struct thapi_activities *self, const struct dispatch *dispatch) {
  const struct thapi_open_command *first = oldest(candidates(self, dispatch, NEXT_IN_LINE));
  if (!first || first->in_doubt || first->lane->in_doubt || first->lane->hardware != dispatch->hardware)
    return false;
  for (const struct thapi_open_command *each = self->in_call; each; each = each->next_in_call)
    if (!precedes(first, each))
      return false;
  return true;
}

/* For a reporter that is still in its call: whether it may have seen a pending command's kernel. */
bool may_be_anothers(struct thapi_activities *self, const struct dispatch *dispatch) {
  const struct thapi_open_command *listed = candidates(self, dispatch, ANY_THAT_FITS);
  return listed && (dispatch->reporter->seen_kernels > 1 || !none_is_late(listed, dispatch->reporter));
}
