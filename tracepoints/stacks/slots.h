/* The shared memory through which a process that samples itself hands each sample to the collector, which unwinds it.
 * thapi_py/record/stacks/slots.py makes and reads it. */
#pragma once

#include <ucontext.h>

#include "python.h"

#if defined(__x86_64__)
enum { REGISTER_COUNT = 17 };
#else
enum { REGISTER_COUNT = 33 };
#endif
enum { STACK_COPY_SIZE = 32768, MOST_SLOTS = 4072 };
enum slot_state { SLOT_FREE, SLOT_TAKEN, SLOT_FULL };

/* Without perf events, a process sends its /proc/self/maps in parts, in `stack`, ahead of a sample that needs it. */
enum slot_kind { SLOT_SAMPLE, SLOT_SAMPLE_BESIDE_EVENTS, SLOT_MAPS_BEGIN, SLOT_MAPS_MORE };

struct slot {
  uint64_t time, duration;
  uint64_t began; /* the process, at its last fork or exec */
  uint64_t kind;
  uint64_t pid_namespace;
  int32_t pid, tid, rank; /* the rank is -1 if there is none */
  uint16_t stack_size, python_size;
  uint64_t registers[REGISTER_COUNT]; /* in the order of perf_event_open */
  char stack[STACK_COPY_SIZE];        /* from the stack pointer up */
  char python[PYTHON_FRAMES_SIZE];
};

struct slots {
  uint64_t period; /* of CPU time between a thread's samples, in nanoseconds */
  uint64_t lost, count;
  uint8_t states[MOST_SLOTS];
  struct slot slots[];
};

/* Returns the period, or zero if the file cannot be mapped. */
uint64_t map_slots(const char *path);

/* At the start, and in a forked child. */
void note_process(enum slot_kind samples, bool sends_maps);

/* For the signal handler. Returns false if the thread has not run for the periods that its timer counted, and so there
 * is no sample. Changes errno. */
bool hand_over_sample(const ucontext_t *interrupted, unsigned counted);

/* At a thread's end. Changes errno. */
void count_last_gap(void);
