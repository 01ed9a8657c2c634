/* Processes in separate pid namespaces can have the same pid, and the kernel gives a pid out again. So each process
 * claims a number by making a link of that name in $THAPI_LTTNG_HOME/pids, which thapi_py/record/lttng/session.py
 * prepares. The link's target describes the process, which thus finds its claim again after an exec.
 *
 * LTTng asks for the pid once in each process, and writes that in every event. Where the claimed number is not the
 * pid, LTTng gets it as the answer. No event costs more, and the program's own getpid is untouched. */
#include "pids.h"

#include <errno.h>
#include <fcntl.h>
#include <lttng/ust-events.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime.h"

/* A pid is at most 4,194,304, so the first substitutes for it end in its digits. */
enum { STEP = 10000000, STEPS = 100, FIRST_HASHED = STEP * STEPS, TEXT_SIZE = 96 };

static pid_t claimed;

pid_t claimed_pid(void) { return claimed; }

/* Empty if there is no such link. */
static void read_link(const char *path, char text[TEXT_SIZE]) {
  ssize_t length = readlink(path, text, TEXT_SIZE - 1);
  text[length < 0 ? 0 : length] = '\0';
}

/* Without /proc, a value that no other program has: an exec then counts as a new process. */
static unsigned long long start_time(void) {
  char status[512] = "";
  int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
  if (file >= 0) {
    (void)!read(file, status, sizeof status - 1);
    close(file);
  }
  const char *at = strrchr(status, ')');
  for (int field = 3; at && field <= 22; field++)
    at = strchr(at + 1, ' ');
  return at ? strtoull(at, NULL, 10) : thapi_now();
}

static pid_t candidate(unsigned attempt, const char *process) {
  if (attempt < STEPS)
    return attempt * STEP + getpid();
  return FIRST_HASHED + thapi_hash(process, strlen(process), attempt) % FIRST_HASHED;
}

static pid_t first_free(const char *home, bool may_have_claimed) {
  char namespace[TEXT_SIZE], process[2 * TEXT_SIZE], found[TEXT_SIZE], path[strlen(home) + 32];
  read_link("/proc/self/ns/pid", namespace);
  snprintf(process, sizeof process, "%s %d %llu", namespace, getpid(), start_time());
  snprintf(path, sizeof path, "%s/pids/namespace", home);
  read_link(path, found);
  /* The pids themselves are kept for the processes of iprof's own namespace. */
  bool is_foreign = *namespace && strcmp(namespace, found);
  for (unsigned attempt = is_foreign;; attempt++) {
    pid_t number = candidate(attempt, process);
    snprintf(path, sizeof path, "%s/pids/%d", home, number);
    if (!symlink(process, path))
      return number;
    if (errno != EEXIST)
      return getpid();
    read_link(path, found);
    if (may_have_claimed && !strcmp(found, process))
      return number;
  }
}

static void claim(bool may_have_claimed) {
  static bool is_redirected;
  const char *home = thapi_setting("THAPI_LTTNG_HOME");
  claimed = home ? first_free(home, may_have_claimed) : getpid();
  if (claimed != getpid() && !is_redirected) {
    thapi_redirect((void *)lttng_ust_probe_register, "getpid", (void *)claimed_pid);
    is_redirected = true;
  }
}

/* Start times count in hundredths of a second, so a new child may look like an earlier one. */
void claim_pid_in_child(void) { claim(false); }

/* Ahead of the constructors that write events. */
__attribute__((constructor(101))) static void claim_pid(void) { claim(true); }
