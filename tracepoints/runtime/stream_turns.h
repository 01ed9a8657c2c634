/* Keeps one thread's command from coming between the two events around another's. */
#pragma once

#include <pthread.h>

#include "stream_timer.h"

struct turn {
  struct turn *next;
  int device;
  uint64_t queue;
  enum thapi_stream_kind kind;
  bool is_timed;
  bool overlapped, overdue; /* under the lock */
};

struct turns {
  pthread_mutex_t lock;
  pthread_cond_t ended;
  struct turn *first; /* in order of arrival, whether under way or waiting */
};
#define NO_TURNS {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL}

void take_turn(struct turns *, struct turn *);

/* Returns whether the turn had its stream to itself. */
bool end_turn(struct turns *, struct turn *);
