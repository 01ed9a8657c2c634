/* Correlates each kernel dispatch with its command, where the thread that reports the dispatch need not have
 * launched it.
 *
 * On ROCm, streams share hardware queues, and whoever rings a queue's doorbell reports its oldest packets: another
 * thread's, or those that had to wait for room. So the command in progress on that thread, the reporter, is only a
 * hint. A command's kernels are pending from the end of its call until they are reported, and each stream's are
 * reported in order. If the match is in doubt, one candidate stops waiting, and the record is written without a
 * command. */
#pragma once

#include "activity_state.h"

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

struct verdict {
  struct thapi_open_command *command; /* unless `sure`, it only counts the dispatch as no longer pending */
  bool sure;
};

static inline bool is_launch(const struct thapi_open_command *command) {
  return command->description.kind == THAPI_KERNEL;
}

static inline bool precedes(const struct thapi_open_command *one, const struct thapi_open_command *other) {
  return one->returned < other->id;
}

static inline bool is_blit(const struct dispatch *dispatch) { return is_transfer(&dispatch->record.work); }

static inline uint64_t name_bit(uint64_t name_id) { return 1ull << name_id % 61; }

/* In activity_lanes.c, under the lock. */
void expect_dispatches(struct thapi_activities *, struct thapi_open_command *);
void count_dispatch(struct thapi_activities *, struct thapi_open_command *);
void tidy_lanes(struct thapi_activities *, uint64_t horizon);
void drop_stale(struct thapi_activities *, struct lane *, uint64_t device, uint64_t queue, uint64_t id);
void empty_lanes(struct thapi_activities *);

/* In activity_matching.c, under the lock. */
struct verdict match(struct thapi_activities *, const struct dispatch *);
bool is_surely_reporters(const struct dispatch *);
bool is_older_work(struct thapi_activities *, const struct dispatch *);
bool may_be_anothers(struct thapi_activities *, const struct dispatch *);
