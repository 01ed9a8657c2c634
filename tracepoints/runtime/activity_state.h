/* What activity.c, which matches records with commands, shares with activity_flush.c, which asks for them. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "activity.h"

struct thapi_activities {
  struct thapi_activities *next;
  struct thapi_activity_source source;
  bool stopped, exiting; /* atomic */

  pthread_mutex_t lock; /* guards these; never held across a call to the library */
  struct thapi_open_command **by_key, *issued;
  size_t buckets, keyed, open;
  struct thapi_map queues;

  pthread_mutex_t flushing; /* guards these */
  bool flushed_last;
  uint64_t next_free_flush; /* by thapi_now */

  pid_t pid;
  sem_t exit_begun, exit_done;
};

size_t count_open_commands(struct thapi_activities *);

/* Closes the commands that can have no more records, given what `flush` returned. */
void close_finished_commands(struct thapi_activities *, uint64_t horizon);
void close_all_commands(struct thapi_activities *);

/* In records.c. */
void write_activity(const struct thapi_activity *, uint64_t parent_id, enum thapi_outcome);
void write_dropped(enum thapi_backend, uint64_t count);
