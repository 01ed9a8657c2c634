/* Holds a thread back while its CPU's ring buffer is nearly full.
 *
 * LTTng blocks on a full ring only if the oldest sub-buffer is complete. If a preempted thread is still in the
 * middle of an event there, it drops everyone else's instead. Waiting one sub-buffer earlier gives that thread
 * the core. The rings are files, whose headers thapi_py/store/ring_files.py reads too.
 *
 * It also holds a thread back while the trace has outgrown its room on the disk, and is being condensed. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runtime.h"

enum { MOST_CPUS = 4096, MAPPED = 4096, CALLS_BETWEEN_CHECKS = 8, PATIENCE_NS = 2000000000, NAP_NS = 1000000 };

/* What LTTng leaves for lttng-crash. */
struct header {
  char magic[16], unused[14];
  uint8_t word_size, layout;
  uint32_t written_at, saved_at;
  char other_places[56];
  uint64_t size, subbuffer_size;
};

static struct ring {
  const uint64_t *written, *saved; /* bytes since the start of the recording */
  uint64_t nearly_full;
  uint64_t stuck_at; /* a value of `saved` that has outlasted our patience, as when a writer has died */
} rings[MOST_CPUS];

/* As in thapi_py/record/supervisor/allowance.py, which measures the trace and sets the first two. */
static struct allowance {
  int64_t bytes;  /* that may still be written. The threads keep it roughly true between two measurements */
  uint64_t until; /* after this time it does not hold, since whoever set it may have died */
  uint64_t charged[MOST_CPUS]; /* each ring's position when its bytes were last subtracted */
} *allowance;

enum { CHARGED_AT_ONCE = 64 << 10, MOST_CHARGED = 80 << 10 }; /* a longer step is mostly the padding of a flush */

static void map_allowance(const char *home) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/allowance", home);
  int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0)
    return;
  bool is_whole = lseek(file, 0, SEEK_END) == sizeof *allowance;
  void *start = is_whole ? mmap(NULL, sizeof *allowance, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  close(file);
  allowance = start == MAP_FAILED ? NULL : start;
}

static void nap(void) { /* libc's would be a cancellation point */
  syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = NAP_NS}, NULL);
}

static void keep_to_allowance(unsigned cpu, uint64_t written) {
  uint64_t charged = __atomic_load_n(&allowance->charged[cpu], __ATOMIC_RELAXED), step = written - charged;
  if ((int64_t)step >= CHARGED_AT_ONCE && __atomic_compare_exchange_n(&allowance->charged[cpu], &charged, written,
                                                                      false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    __atomic_sub_fetch(&allowance->bytes, step < MOST_CHARGED ? step : MOST_CHARGED, __ATOMIC_RELAXED);
  while (__atomic_load_n(&allowance->bytes, __ATOMIC_RELAXED) < 0 &&
         thapi_now() < __atomic_load_n(&allowance->until, __ATOMIC_RELAXED))
    nap();
}

static void map_ring(const char *path, struct ring *ring) {
  static const char magic[] = "\x17\x7b\xf1\x77\xbf\x17\x7b\xf1\x77\xbf\x17\x7b\xf1\x77\xbf\x17";
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return;
  struct header header;
  bool known = read(file, &header, sizeof header) == sizeof header &&
               !memcmp(header.magic, magic, sizeof header.magic) && header.word_size == 8 &&
               header.written_at <= MAPPED - 8 && header.saved_at <= MAPPED - 8;
  const char *start = known ? mmap(NULL, MAPPED, PROT_READ, MAP_SHARED, file, 0) : MAP_FAILED;
  close(file);
  if (start != MAP_FAILED)
    *ring = (struct ring){(const void *)(start + header.written_at), (const void *)(start + header.saved_at),
                          header.size - header.subbuffer_size, UINT64_MAX};
}

/* LTTng's own constructor has waited for the daemon to make them. */
__attribute__((constructor)) static void map_rings(void) {
  const char *home = thapi_setting("THAPI_LTTNG_HOME");
  char pattern[PATH_MAX];
  glob_t files;
  if (!home)
    return;
  map_allowance(home);
  snprintf(pattern, sizeof pattern, "%s/rings/*/ust/uid/*/64-bit/blocking-channel_*", home);
  if (glob(pattern, GLOB_NOSORT, NULL, &files))
    return;
  for (size_t i = 0; i < files.gl_pathc; i++) {
    unsigned cpu = atoi(strrchr(files.gl_pathv[i], '_') + 1);
    if (cpu < MOST_CPUS)
      map_ring(files.gl_pathv[i], &rings[cpu]);
  }
  globfree(&files);
}

void thapi_wait_for_room(void) {
  thapi_thread.calls_until_check = CALLS_BETWEEN_CHECKS - 1;
  int saved_errno = errno;
  uint64_t began = 0;
  for (unsigned cpu; (cpu = sched_getcpu()) < MOST_CPUS && rings[cpu].written;) {
    struct ring *ring = &rings[cpu];
    uint64_t written = __atomic_load_n(ring->written, __ATOMIC_RELAXED);
    uint64_t saved = __atomic_load_n(ring->saved, __ATOMIC_RELAXED);
    if (written <= saved + ring->nearly_full || saved == __atomic_load_n(&ring->stuck_at, __ATOMIC_RELAXED) ||
        !is_connected()) {
      if (allowance)
        keep_to_allowance(cpu, written);
      break;
    }
    began = began ? began : thapi_now();
    if (thapi_now() - began > PATIENCE_NS)
      __atomic_store_n(&ring->stuck_at, saved, __ATOMIC_RELAXED);
    else
      nap();
  }
  errno = saved_errno;
}
