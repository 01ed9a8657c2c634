/* Replaces the functions through which LTTng would change the program. rebind.c puts them in place. */
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libraries.h"
#include "listeners.h"

/* ---- What LTTng calls, when it is there for us alone */

/* LTTng forks to make a file under another umask. This child sends no SIGCHLD, runs no fork handler, and is not
 * found by the program's wait. */
static pid_t fork_unseen(void) { return syscall(SYS_clone, 0, NULL, NULL, NULL, NULL); }

static pid_t wait_for_unseen(pid_t child, int *status, int options) {
  return TEMP_FAILURE_RETRY(waitpid(child, status, options | __WCLONE));
}

/* LTTng opens itself, to stay loaded, and does so again in each forked child. If another thread was in dlopen at the
 * fork, the dynamic linker would abort or hang there. */
static void *open_unless_itself(const char *path, int flags) {
  const char *itself = THAPI_BUNDLED ? "liblttng-ust-thapi.so" : "liblttng-ust.so";
  return path && starts_with(path, itself) ? (void *)path : dlopen(path, flags);
}

/* These run inside a traced call, which need not be a cancellation point. */
static ssize_t write_uncancelled(int file, const void *bytes, size_t count) {
  return syscall(SYS_write, file, bytes, count);
}

static int poll_uncancelled(struct pollfd *files, nfds_t count, int milliseconds) {
  int cancellation;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  int ready = poll(files, count, milliseconds);
  pthread_setcancelstate(cancellation, NULL);
  return ready;
}

/* ---- What a program calls around fork if it uses LTTng itself, most often through liblttng-ust-fork. Doing that
 * twice would wait for LTTng's lock for good, so it is left out once our own fork handlers do it. The wheel's LTTng
 * is never the program's. */

bool thapi_handles_forks;

static THAPI_THREAD_LOCAL struct {
  void (*after_in_parent)(sigset_t *), (*after_in_child)(sigset_t *);
} own_fork;

static void before_fork(sigset_t *mask) {
  own_fork.after_in_parent = own_fork.after_in_child = NULL;
  if (__atomic_load_n(&thapi_handles_forks, __ATOMIC_ACQUIRE))
    return;
  void (*before)(sigset_t *) = find_in_any_library("lttng_ust_before_fork");
  own_fork.after_in_parent = find_in_any_library("lttng_ust_after_fork_parent");
  own_fork.after_in_child = find_in_any_library("lttng_ust_after_fork_child");
  if (before)
    before(mask);
}

static void after_fork_in_parent(sigset_t *mask) {
  if (own_fork.after_in_parent)
    own_fork.after_in_parent(mask);
}

static void after_fork_in_child(sigset_t *mask) {
  if (own_fork.after_in_child)
    own_fork.after_in_child(mask);
}

struct replacement {
  const char *name;
  void *function;
};

static void *find_replacement(const struct replacement *each, const char *name) {
  while (each->name && strcmp(each->name, name))
    each++;
  return each->function;
}

void *replacement_for_lttng(const struct link_map *object, const char *name) {
  static const struct replacement in_lttng[] = {
      {"dlopen", open_unless_itself},
      {"fork", fork_unseen},
      {"getenv", thapi_setting},
      {"mmap", map_buffer},
      {"poll", poll_uncancelled},
      {"pthread_cancel", leave_listener},
      {"pthread_create", create_listener},
      {"pthread_key_create", thapi_create_key},
      {"sem_timedwait", wait_until},
      {"sem_wait", wait_for_good},
      {"waitpid", wait_for_unseen},
      {"write", write_uncancelled},
      {0},
  };
  static const struct replacement in_program[] = {
      {"lttng_ust_before_fork", before_fork},
      {"lttng_ust_after_fork_parent", after_fork_in_parent},
      {"lttng_ust_after_fork_child", after_fork_in_child},
      {0},
  };
  if (is_loading_here())
    return starts_with(name_of(object), "liblttng-ust") ? find_replacement(in_lttng, name) : NULL;
  return !THAPI_BUNDLED && starts_with(name, "lttng_ust_") ? find_replacement(in_program, name) : NULL;
}
