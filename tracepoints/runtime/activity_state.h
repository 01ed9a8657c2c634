/* The state that activity.c and the activity_*.c files share. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "activity.h"

struct thapi_open_command {
  struct thapi_activities *owner;
  struct thapi_open_command *same_bucket, *next, **link; /* `link` points at it, once it is issued */
  struct thapi_open_command *outer;                      /* of the call that this one is nested in */
  struct early *early;
  const char *function; /* NULL for work without a traced call */
  uint64_t id, key;
  uint64_t returned;    /* an id below those of all commands that began after its call */
  uint64_t finished_by; /* by thapi_now; zero while it may be running */
  struct thapi_command description;
  unsigned flags, correlations, parts;
  bool doomed, described;

  /* See activity_dispatches.h. A blit is a kernel of the runtime's that copies or fills. */
  struct thapi_open_command *next_in_call, *next_pending, **pending_link, *next_candidate;
  struct lane *lane;
  unsigned kernels, pending;                    /* the program's that it launches; dispatches still to come */
  unsigned seen_kernels, seen_blits, undecided; /* reported during its call, on its thread */
  unsigned unmatched;                           /* taken for its own, and written without it, during its call */
  uint64_t unmatched_names;                     /* a bit for the name of each */
  bool in_doubt;
  bool saw_its_own; /* and is now waiting for it, so it has left no packet for another to report */
};

struct thapi_activities {
  struct thapi_activities *next;
  struct thapi_activity_source source;
  bool stopped, exiting; /* atomic */

  pthread_mutex_t lock; /* guards these; never held across a call to the library */
  struct thapi_open_command **by_key, *issued;
  size_t buckets, keyed, open;
  struct thapi_map queues, lanes, dispatches;
  struct thapi_open_command *in_call;
  unsigned most_calls; /* that have been in progress at once */
  struct lane *pending_lanes;
  struct dispatch *undecided, *latest;
  bool decided_last;

  pthread_mutex_t flushing; /* guards these */
  bool flushed_last;
  uint64_t next_free_flush; /* by thapi_now */

  pid_t pid;
  sem_t exit_begun, exit_done;
};

static inline bool is_transfer(const struct thapi_command *work) {
  return work->kind == THAPI_COPY || work->kind == THAPI_FILL;
}

size_t count_open_commands(struct thapi_activities *);

/* Closes the commands that can have no more records, given what `flush` returned. */
void close_finished_commands(struct thapi_activities *, uint64_t horizon);
void close_all_commands(struct thapi_activities *);

/* NULL if this thread has none. */
struct thapi_open_command *current_command(struct thapi_activities *);
void issue_untraced(struct thapi_open_command *);

/* Under the lock. write_row takes NULL for work without a command, and writes during a pause too. */
uint64_t correlate_locked(struct thapi_activities *, struct thapi_open_command *, uint64_t key);
void add_record(struct thapi_activities *, uint64_t key, const struct thapi_activity *);
void write_row(struct thapi_activities *, const struct thapi_open_command *, struct thapi_activity);
bool close_if_complete(struct thapi_activities *, struct thapi_open_command *);

/* In activity_dispatches.c, under the lock. A command that ends without a description was cancelled. */
void call_began(struct thapi_activities *, struct thapi_open_command *);
void call_ended(struct thapi_activities *, struct thapi_open_command *);
void decide_dispatches(struct thapi_activities *, bool last);

/* In records.c. */
void write_activity(const struct thapi_activity *, uint64_t parent_id, enum thapi_outcome);
void write_dropped(enum thapi_backend, uint64_t count);
