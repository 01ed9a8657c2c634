/* Unwinds a copy of a thread's registers and stack with libunwind, which reads the process's code from its files. */
#pragma once

#include <libunwind.h>
#include <stdbool.h>
#include <stddef.h>

#if defined(__x86_64__)
enum { REGISTER_COUNT = 17 };
#else
enum { REGISTER_COUNT = 33 };
#endif

/* An executable mapping of an ELF file. Its descriptor must never be closed, since reads are cached by it. */
struct mapping {
  uint64_t start, end, bias;
  int file;
};

struct space {
  unw_addr_space_t unwinder;
  struct mapping *mappings;
  size_t count;
};

struct sample {
  uint64_t registers[REGISTER_COUNT]; /* in the order of perf_event_open */
  const char *stack;
  size_t stack_size;
};

/* False without memory. */
bool space_init(struct space *);

/* Returns how many addresses it has stored, the innermost first. Each is inside the instruction that was running, or
 * inside the call. `is_whole` says whether the last is the outermost. */
size_t unwind_sample(const struct space *, const struct sample *, uint64_t *addresses, size_t most, bool *is_whole);
