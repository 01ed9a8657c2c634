/* Binds a trampoline to its real function and its wrapper, on the first call through it.
 *
 * Nothing here takes a lock of ours. A first call can come from a library's constructor, with the loader's lock
 * held, while another thread is already here waiting for that lock. Two threads that race do the same work twice and
 * store the same values. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "libraries.h"

__thread struct thapi_thread thapi_thread = {.written_region = THAPI_REGION_UNWRITTEN};

void *thapi_load(const char *library, const char *symbol) {
  static const char anchor;
  Dl_info self;
  dladdr(&anchor, &self);
  char path[PATH_MAX];
  int folder_length = (int)(strrchr(self.dli_fname, '/') - self.dli_fname);
  snprintf(path, sizeof path, "%.*s/%s", folder_length, self.dli_fname, library);

  find_next_descriptor_functions();
  void *handle = open_with_lttng(path);
  thapi_thread.runs_lttng = false; /* its constructor has run here */
  void *found = handle ? real_dlsym()(handle, symbol) : NULL;
  if (!found)
    thapi_warn("a process ran untraced because the tracer did not load: %s", dlerror());
  return found;
}

static void *const *load_wrappers(struct thapi_api *api) {
  void *const *wrappers = __atomic_load_n(&api->wrappers, __ATOMIC_ACQUIRE);
  if (wrappers || api->broken)
    return wrappers;

  wrappers = thapi_load(api->tracer, "thapi_wrappers");
  api->broken = !wrappers;
  __atomic_store_n(&api->wrappers, wrappers, __ATOMIC_RELEASE);
  return wrappers;
}

static void *find_in_runtime(struct thapi_api *api, uint32_t index) {
  void *found = api->library ? real_dlsym()(api->library, api->functions[index].name) : NULL;
  return found ? found : find_anywhere(api, index);
}

/* In the order that the dynamic linker would have used. The last step serves a caller that reached
 * us by a tail call, and so left someone else's return address. */
static void *find_linked(struct thapi_api *api, uint32_t index, const void *caller) {
  const char *name = api->functions[index].name;
  void *found = find_global(name);
  if (!found)
    found = find_beside(caller, name);
  return found ? found : find_in_runtime(api, index);
}

static __thread intptr_t absent_result __attribute__((tls_model("initial-exec")));

static intptr_t absent_function(void) { return absent_result; }

static void *absent(const struct thapi_api *api, uint32_t index) {
  absent_result = api->functions[index].absent;
  return absent_function;
}

/* Called by thapi_dispatch. Returns where to jump. */
void *thapi_bind(struct thapi_binding *binding, const void *caller) {
  int saved_errno = errno;
  restore_weak_references();
  struct thapi_api *api = binding->api;
  void *real = binding->real ? binding->real : find_linked(api, binding->index, caller);
  void *target;
  if (real) {
    void *library = keep_loaded(real);
    if (!api->library)
      api->library = library;
    void *const *wrappers = load_wrappers(api);
    target = wrappers ? wrappers[binding->index] : real;
    binding->real = real;
    __atomic_store_n(&binding->target, target, __ATOMIC_RELEASE);
  } else {
    target = absent(api, binding->index); /* not stored: the runtime may be loaded later */
  }
  dlerror();
  thapi_thread.binding = binding;
  errno = saved_errno;
  return target;
}

void *thapi_real_function(struct thapi_api *api, uint32_t index) {
  void *real = __atomic_load_n(&api->own_calls[index], __ATOMIC_RELAXED);
  if (!real) {
    real = find_in_runtime(api, index);
    if (real)
      keep_loaded(real);
    else
      real = absent_function;
    dlerror();
    __atomic_store_n(&api->own_calls[index], real, __ATOMIC_RELAXED);
  }
  return real == absent_function ? absent(api, index) : real;
}
