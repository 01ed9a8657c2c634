/* Keeps, for each stream, the commands whose dispatches are still to be reported. */
#include <stddef.h>

#include "activity_dispatches.h"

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

/* Those that were taken for a stalled launch's are not its own if they have other names. */
static unsigned kernels_written_without(const struct thapi_open_command *command) {
  uint64_t name_id = command->description.name_id;
  bool is_named = command->unmatched && is_launch(command) && name_id != thapi_unwritten_name_id(command->function);
  return is_named && !(command->unmatched_names & name_bit(name_id)) ? 0 : command->unmatched;
}

void expect_dispatches(struct thapi_activities *self, struct thapi_open_command *command) {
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
void count_dispatch(struct thapi_activities *self, struct thapi_open_command *command) {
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
void tidy_lanes(struct thapi_activities *self, uint64_t horizon) {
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

/* A command in doubt is kept: its kernel may have been counted for another, whose kernel it must then take. */
void drop_stale(struct thapi_activities *self, struct lane *lane, uint64_t device, uint64_t queue, uint64_t id) {
  for (struct thapi_open_command *each = lane->first, *next; each && each->id < id; each = next) {
    next = each->next_pending;
    if (each->in_doubt || lane->in_doubt || each->description.device != device ||
        (queue && each->description.queue != queue))
      return;
    if (each->returned < (id & ~1ull))
      leave_lane(each), close_if_complete(self, each);
  }
}

void empty_lanes(struct thapi_activities *self) {
  for (; self->pending_lanes; self->pending_lanes = self->pending_lanes->next)
    *self->pending_lanes = (struct lane){.next = self->pending_lanes->next, .end = &self->pending_lanes->first};
}
