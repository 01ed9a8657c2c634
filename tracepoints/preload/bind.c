/* Binds a trampoline to its real function and its wrapper, on the first call through it.
 *
 * Nothing here takes a lock of ours. A first call can come from a library's constructor, with the loader's lock
 * held, while another thread is already here waiting for that lock. Two threads that race do the same work twice and
 * store the same values. */
#include <dlfcn.h>
#include <errno.h>

#include "libraries.h"

THAPI_THREAD_LOCAL struct thapi_thread thapi_thread = {.written_region = THAPI_REGION_UNWRITTEN};

static void *function_in(void *library, const char *name) {
  void *found = library ? real_dlsym()(library, name) : NULL;
  return found && !is_data(found) ? found : NULL;
}

/* Where an API can have several implementations, another's function would get handles that it does not know. */
static void *find_in_implementation(const struct thapi_implementation *implementation, const char *name) {
  void *found = function_in(implementation->library, name);
  if (found)
    return found;
  return implementation->api->identity ? function_in(implementation->core, name) : find_in_any_library(name);
}

/* In the order that the dynamic linker would have used. The last step serves a caller that reached
 * us by a tail call, and so left someone else's return address. */
static void *find_linked(const struct thapi_binding *binding, const void *caller) {
  const char *name = binding->api->functions[binding->index].name;
  void *found = binding->real && !binding->is_lazy ? NULL : find_global(name);
  if (found || (found = binding->real) || (found = thapi_find_local(caller, name)))
    return found;
  found = function_in(binding->api->implementations->library, name);
  return found ? found : find_in_any_library(name);
}

static THAPI_THREAD_LOCAL intptr_t absent_result;

static intptr_t absent_function(void) { return absent_result; }

static void *absent(const struct thapi_api *api, uint32_t index) {
  absent_result = api->functions[index].absent;
  return absent_function;
}

static bool is_left_alone(const struct thapi_api *api, const void *real) {
  const struct link_map *library = api->leaves_alone ? thapi_object_at(real) : NULL;
  return library && find_own(library, api->leaves_alone, NULL) && keep_loaded(real);
}

static void *bind_to(struct thapi_binding *binding, void *real) {
  bool passes_through = gives_up_on_loader() || is_left_alone(binding->api, real);
  struct thapi_implementation *implementation = passes_through ? NULL : implementation_of(binding->api, real);
  void *const *wrappers = implementation ? wrappers_of(implementation) : NULL;
  void *target = wrappers ? wrappers[binding->index] : real;
  binding->real = real;
  __atomic_store_n(&binding->target, target, __ATOMIC_RELEASE);
  return target;
}

/* Binding takes the loader's lock. If this call comes from a constructor and waits for other threads, their own first
 * calls would wait for that lock for good. So it binds the library's other functions for them. */
static void *bind_with_siblings(struct thapi_binding *binding, void *real, const void *caller) {
  struct thapi_api *api = binding->api;
  const struct link_map *library = api->binds_together ? thapi_object_at(binding->real ? binding->real : real) : NULL;
  for (uint32_t index = 0; library && index < api->count; index++) {
    void *own = find_own(library, api->functions[index].name, NULL);
    struct thapi_binding *sibling =
        own ? binding_of(api, (binding->is_lazy ? lazy_trampoline_for : trampoline_for)(api, index, own)) : NULL;
    if (sibling && sibling != binding && !__atomic_load_n(&sibling->target, __ATOMIC_RELAXED))
      bind_to(sibling, find_linked(sibling, caller));
  }
  return bind_to(binding, real);
}

/* Called by thapi_dispatch. Returns where to jump. */
void *thapi_bind(struct thapi_binding *binding, const void *caller) {
  int saved_errno = errno;
  char *unread = take_dlerror();
  start_process();
  /* A constructor can come before its library's references are corrected. Its definition is not to be everyone's. */
  bool is_early = bind_new_objects() && !binding->real;
  void *real = find_linked(binding, caller), *target;
  if (!real)
    target = absent(binding->api, binding->index); /* not stored: the runtime may be loaded later */
  else if (!is_early || is_exported(target = trampoline_for(binding->api, binding->index, real)))
    target = bind_with_siblings(binding, real, caller);
  put_back_dlerror(unread);
  thapi_thread.binding = binding;
  errno = saved_errno;
  return target;
}

void *thapi_real_function(struct thapi_implementation *implementation, uint32_t index) {
  struct thapi_api *api = implementation->api;
  void **cache = &api->own_calls[(implementation - api->implementations) * api->count + index];
  void *real = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (!real) {
    char *unread = take_dlerror();
    real = find_in_implementation(implementation, api->functions[index].name);
    if (real)
      keep_loaded(real);
    else
      real = absent_function;
    put_back_dlerror(unread);
    __atomic_store_n(cache, real, __ATOMIC_RELAXED);
  }
  return real == absent_function ? absent(api, index) : real;
}
