/* Preloaded into LTTng's own programs, and never into the traced one. It spares a run their needless waits, and
 * keeps them from disturbing the user's own LTTng. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PUBLIC __attribute__((visibility("default")))

/* ---- They call usleep only to poll, and for 100 or 200 ms at a time: the consumer for a thread that it has just
 * started and for metadata to be written, and `lttng stop` for the buffers to drain. Each takes about a millisecond. */

enum { LONGEST_MICROSECONDS = 500 };

PUBLIC int usleep(useconds_t microseconds) {
  long shortened = microseconds < LONGEST_MICROSECONDS ? microseconds : LONGEST_MICROSECONDS;
  return nanosleep(&(struct timespec){.tv_nsec = 1000 * shortened}, NULL);
}

/* ---- Each daemon forks a worker, and waits while that closes every descriptor up to `ulimit -n`, one by one. None is
 * open beyond the size of its table. */

extern long __sysconf(int name);

static pid_t daemon_pid;

/* Once a process has threads, the kernel waits for several milliseconds each time that it enlarges that table. */
enum { EXPECTED_DESCRIPTORS = 511 };

__attribute__((constructor)) static void prepare(void) {
  daemon_pid = getpid();
  int last = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, EXPECTED_DESCRIPTORS);
  if (last >= 0)
    close(last);
}

static long descriptor_table_size(void) {
  long size = 0;
  FILE *status = fopen("/proc/self/status", "re");
  if (!status)
    return 0;
  for (char line[256]; !size && fgets(line, sizeof line, status);)
    sscanf(line, "FDSize: %ld", &size);
  fclose(status);
  return size;
}

PUBLIC long sysconf(int name) {
  long size = name == _SC_OPEN_MAX && daemon_pid && getpid() != daemon_pid ? descriptor_table_size() : 0;
  return size ? size : __sysconf(name);
}

/* ---- A daemon tells all of its user's programs that it is up, through one file for the whole machine. Ours is killed,
 * and would never take that back: the user's programs would then miss the start of the user's own daemon. Traced
 * processes need no telling, since they start after ours. */

PUBLIC int shm_open(const char *name, int flags, mode_t mode) {
  if (strstr(name, "lttng-ust-wait-"))
    return memfd_create("unshared", MFD_CLOEXEC);
  int (*real)(const char *, int, mode_t) = dlsym(RTLD_NEXT, "shm_open");
  return real(name, flags, mode);
}
