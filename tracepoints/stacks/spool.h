/* The file in which the tracers describe each new stack, for the collector. thapi_py/record/stacks/spool.py reads it.
 *
 * A record's id is its place in the file, so it holds for every process of the host, and across fork. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { SPOOL_ALIGNMENT = 8 };
enum spool_kind { SPOOL_MAPPING = 1, SPOOL_STACK = 2 };

struct spool_header {
  uint32_t size, kind; /* the size includes this header, and the padding at the end */
};

/* Its path follows, with a NUL. */
struct spool_mapping {
  struct spool_header header;
  uint64_t start, end, offset, inode, pid_namespace, pid;
  uint64_t modified; /* the file's time in nanoseconds, or zero if it is no longer at that path */
};

struct spool_frame {
  uint64_t mapping, return_address; /* the mapping is zero for code that is in no file */
};

/* The native frames follow, the innermost first, and then the Python frames. */
struct spool_stack {
  struct spool_header header;
  uint16_t frame_count, is_cut;
  uint32_t python_size;
};

enum { LARGEST_RECORD = 32768 };

/* A zeroed record with its header set. There is one at a time, so use it under the tracers' lock. */
void *new_record(enum spool_kind kind, size_t size);

/* Returns its id, or zero with a warning. */
uint32_t append_record(const void *record);
