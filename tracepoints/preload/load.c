/* Loads the tracers, and LTTng with the first of them. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "libraries.h"
#include "lttng/listeners.h"

struct load {
  const char *library, *symbol;
  struct thapi_implementation *implementation;
  void *found;
};

static THAPI_THREAD_LOCAL const struct load *own_load;
static unsigned loads_under_way;

bool is_loading_here(void) { return own_load; }

BEFORE_SANITIZERS bool is_loading(void) { return __atomic_load_n(&loads_under_way, __ATOMIC_ACQUIRE); }

struct thapi_implementation *thapi_loading_for(void) { return own_load->implementation; }

void abandon_parents_loads(void) {
  if (!loads_under_way || own_load)
    return;
  loads_under_way = 0;
  forget_destructors();
}

/* LTTng aborts without one. */
static bool has_key_for_lttng(void) {
  static bool has_had;
  pthread_key_t key;
  if (!has_had && !pthread_key_create(&key, NULL))
    has_had = !pthread_key_delete(key);
  return has_had;
}

static void *open_library(const char *path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE); }

/* The dynamic linker loads each file and each name once. So the copy is a new file, and its name has a number of
 * slashes that neither another copy nor the program uses. */
static void *open_copy(const char *path) {
  static unsigned copies;
  int original = open(path, O_RDONLY | O_CLOEXEC), copy = memfd_create(basename(path), MFD_CLOEXEC);
  while (sendfile(copy, original, NULL, INT_MAX) > 0)
    continue;
  char name[PATH_MAX] = "/proc/thread-self/fd/";
  size_t length = strlen(name), slashes = 1 + __atomic_fetch_add(&copies, 1, __ATOMIC_RELAXED) % 1024;
  memset(name + length, '/', slashes);
  snprintf(name + length + slashes, sizeof name - length - slashes, "%d", copy);
  void *handle = open_library(name);
  close(copy);
  close(original);
  return handle;
}

void *thapi_open_beside_us(const char *library, void *(*open)(const char *path)) {
  const struct link_map *self = own_object();
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*s%s", (int)(name_of(self) - self->l_name), self->l_name, library);
  return open(path);
}

static void run_load(void *data) {
  struct load *load = data;
  if (gives_up_on_loader())
    return;
  start_process();
  if (!has_key_for_lttng()) {
    thapi_warn("a process ran untraced, because it had no thread-specific key left for LTTng");
    return;
  }
  bind_new_objects();
  find_next_descriptor_functions();
  wake_wrappers();

  const struct load *outer = own_load;
  own_load = load;
  hold_forks_for_long();
  __atomic_fetch_add(&loads_under_way, 1, __ATOMIC_RELEASE);
  bool is_copy = load->implementation && load->implementation != load->implementation->api->implementations;
  thapi_open_beside_us("libthapi_lttng.so", open_library);
  connect_lttng();
  void *handle = thapi_open_beside_us(load->library, is_copy ? open_copy : open_library);
  __atomic_fetch_sub(&loads_under_way, 1, __ATOMIC_RELAXED);
  release_forks();
  own_load = outer;
  thapi_thread.runs_lttng = false; /* its constructor has run here */

  load->found = handle ? real_dlsym()(handle, load->symbol) : NULL;
  if (!load->found)
    thapi_warn("a process ran untraced because the tracer did not load: %s", dlerror());
}

void *thapi_load(const char *library, const char *symbol) {
  struct load load = {.library = library, .symbol = symbol};
  thapi_on_own_stack(run_load, &load);
  return load.found;
}

/* A copy writes its events through the probes of the first. Of two threads' copies, one is never used. */
void *const *wrappers_of(struct thapi_implementation *implementation) {
  void *const *wrappers = __atomic_load_n(&implementation->wrappers, __ATOMIC_ACQUIRE);
  struct thapi_api *api = implementation->api;
  if (wrappers || implementation->broken ||
      (implementation != api->implementations && !wrappers_of(api->implementations)))
    return wrappers;
  struct load load = {api->tracer, "thapi_wrappers", implementation, NULL};
  thapi_on_own_stack(run_load, &load);
  implementation->broken = !load.found;
  bool is_first = __atomic_compare_exchange_n(&implementation->wrappers, &wrappers, load.found, false, __ATOMIC_ACQ_REL,
                                              __ATOMIC_ACQUIRE);
  return is_first ? load.found : wrappers;
}
