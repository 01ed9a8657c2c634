/* Appends records to the spool. It keeps no descriptor, which the program could close or come to rely on. */
#include "spool.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "python.h"
#include "runtime.h"

enum { MARGIN = 1 << 20 }; /* for what other processes append meanwhile */

void *new_record(enum spool_kind kind, size_t size) {
  size = (size + SPOOL_ALIGNMENT - 1) / SPOOL_ALIGNMENT * SPOOL_ALIGNMENT;
  static uint64_t record[LARGEST_RECORD / sizeof(uint64_t)];
  memset(record, 0, size);
  return memcpy(record, &(struct spool_header){size, kind}, sizeof(struct spool_header));
}

/* A write past `ulimit -f` would kill the program. */
static bool has_room(int file) {
  struct rlimit limit;
  uint64_t end = lseek(file, 0, SEEK_END) + MARGIN;
  return !getrlimit(RLIMIT_FSIZE, &limit) && end < limit.rlim_cur && end / SPOOL_ALIGNMENT < UINT32_MAX;
}

/* libc's functions would be cancellation points. */
uint32_t append_record(const void *record) {
  long size = ((const struct spool_header *)record)->size;
  int file = syscall(SYS_openat, AT_FDCWD, thapi_setting("THAPI_STACKS"), O_WRONLY | O_APPEND | O_CLOEXEC);
  bool is_written = file >= 0 && has_room(file) && syscall(SYS_write, file, record, size) == size;
  uint32_t id = is_written ? (lseek(file, 0, SEEK_CUR) - size) / SPOOL_ALIGNMENT + 1 : 0;
  if (file >= 0)
    syscall(SYS_close, file);
  static bool has_said;
  if (!id && is_connected() && !__atomic_exchange_n(&has_said, true, __ATOMIC_RELAXED))
    thapi_warn(STACKS_WARNING "some calls have none, because a process could not write one; check `ulimit -n` and -f");
  return id;
}
