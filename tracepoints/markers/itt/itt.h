/* The parts of ITT's collector interface that we use. The program's macros read domains themselves. */
#pragma once

#include <pthread.h>
#include <stdint.h>

struct domain {
  volatile int enabled;
  const char *name;
  void *wide_name;
  int extra1;
  void *extra2, *next;
};

struct string {
  const char *text;
  void *wide_text;
  int extra1;
  void *extra2, *next;
};

struct id {
  uint64_t d1, d2, d3;
};

enum { SCOPE_HOST = 1 };

struct stub_function {
  const char *name; /* NULL ends the list */
  void **pointer;
  void *initial, *without_collector;
  int groups;
};

/* Up to this build, a stub_function has another layout. */
enum { OLD_BUILD = 20101001 };

struct stub {
  unsigned char magic[8];
  unsigned long major, minor, build;
  long initialized, mutex_initialized, counter;
  pthread_mutex_t mutex;
  void *library, *error_handler, *path;
  struct stub_function *functions;
};
