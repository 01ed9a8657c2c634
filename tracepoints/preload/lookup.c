/* Returns trampolines for the functions that the program looks up at run time, with dlsym or an API's own call. */
#include <dlfcn.h>

#include "apis.h"
#include "libraries.h"
#include "rocprofiler.h"
#include "trampoline.h"

/* An API that was not selected is not preloaded, and its weak reference stays NULL. */
#define API(name) extern THAPI_PUBLIC struct thapi_api thapi_api_##name __attribute__((weak));
THAPI_APIS
#undef API
#define API(name) &thapi_api_##name,
static struct thapi_api *const apis[] = {THAPI_APIS};

/* One name can stand for several functions at once, one per loader or per vendor, so each address
 * that a lookup returns gets a trampoline of its own from this pool. */
#define POOL_SIZE 8192
#define QUOTE(text) #text
#define QUOTED(macro) QUOTE(macro)

__attribute__((used)) struct thapi_binding pool[POOL_SIZE];
static uint32_t pool_used;
extern const char pool_code[] __attribute__((visibility("hidden")));

/* clang-format off */
__asm__(THAPI_TRAMPOLINES_BEGIN("pool_code")
        ".set slot, 0\n.rept " QUOTED(POOL_SIZE) "\n"
        THAPI_TRAMPOLINE("pool + slot * " THAPI_BINDING_SIZE)
        ".set slot, slot + 1\n.endr\n"
        THAPI_TRAMPOLINES_END);
/* clang-format on */

bool is_exported(const void *address) {
  for (size_t i = 0; i < sizeof apis / sizeof *apis; i++)
    if (apis[i] && address >= exported_trampoline(apis[i], 0) && address < exported_trampoline(apis[i], apis[i]->count))
      return true;
  return false;
}

static bool is_trampoline(const char *address) {
  return (address >= pool_code && address < pool_code + POOL_SIZE * THAPI_TRAMPOLINE_SIZE) || is_exported(address);
}

static void *pooled_trampoline(struct thapi_api *api, uint32_t index, void *real) {
  uint32_t slot = 0;
  uint32_t used = __atomic_load_n(&pool_used, __ATOMIC_RELAXED);
  for (; slot < used && slot < POOL_SIZE; slot++)
    if (__atomic_load_n(&pool[slot].real, __ATOMIC_ACQUIRE) == real && pool[slot].api == api &&
        pool[slot].index == index)
      return (void *)(pool_code + slot * THAPI_TRAMPOLINE_SIZE);

  slot = __atomic_fetch_add(&pool_used, 1, __ATOMIC_RELAXED);
  if (slot >= POOL_SIZE) {
    if (slot == POOL_SIZE)
      thapi_warn("a process looked up over %d functions; the later ones ran untraced", POOL_SIZE);
    return real;
  }
  pool[slot].api = api;
  pool[slot].index = index;
  __atomic_store_n(&pool[slot].real, real, __ATOMIC_RELEASE);
  return (void *)(pool_code + slot * THAPI_TRAMPOLINE_SIZE);
}

static void *trampoline_for(struct thapi_api *api, uint32_t index, void *real) {
  if (is_trampoline(real))
    return real;
  /* A function that is also linked keeps one address, however the program comes by it. */
  bool linked = find_global(api->functions[index].name) == real;
  dlerror();
  return linked ? exported_trampoline(api, index) : pooled_trampoline(api, index, real);
}

/* Calls nothing in libc: a sanitizer that is starting up looks strcmp up through this code. */
__attribute__((no_sanitize("address", "undefined"))) static int64_t index_of(const struct thapi_api *api,
                                                                             const char *name) {
  uint32_t low = 0, high = api->count;
  while (low < high) {
    uint32_t middle = (low + high) / 2;
    const unsigned char *a = (const void *)name, *b = (const void *)api->functions[middle].name;
    while (*a && *a == *b)
      a++, b++;
    if (*a == *b)
      return middle;
    if (*a < *b)
      high = middle;
    else
      low = middle + 1;
  }
  return -1;
}

void *thapi_intercept(struct thapi_api *api, const char *name, void *real) {
  int64_t index = name && real ? index_of(api, name) : -1;
  return index < 0 ? real : trampoline_for(api, index, real);
}

bool thapi_is_defined_ahead(const struct thapi_api *api, uint32_t index) {
  return real_dlsym()(RTLD_DEFAULT, api->functions[index].name) != exported_trampoline(api, index);
}

/* A library's handle searches its dependencies too. */
static bool links(const struct thapi_api *upper, const struct thapi_api *lower) {
  void *theirs = NULL;
  uint32_t index = 0;
  while (index < lower->count && !(theirs = real_dlsym()(lower->library, lower->functions[index].name)))
    index++;
  bool linked = theirs && real_dlsym()(upper->library, lower->functions[index].name) == theirs;
  dlerror();
  return linked;
}

bool thapi_links_active_api(const struct thapi_api *api, uint32_t *examined) {
  for (size_t i = 0; i < sizeof apis / sizeof *apis; i++) {
    const struct thapi_api *other = apis[i];
    if (!other || other == api || !other->bit || __atomic_load_n(examined, __ATOMIC_RELAXED) & other->bit ||
        !__atomic_load_n(&other->wrappers, __ATOMIC_ACQUIRE))
      continue;
    if (api->library && other->library && links(api, other))
      return true;
    __atomic_fetch_or(examined, other->bit, __ATOMIC_RELAXED);
  }
  return false;
}

static void *look_up(struct thapi_api *api, uint32_t index, void *handle, const void *caller) {
  const char *name = api->functions[index].name;
  void *found = handle == RTLD_NEXT ? find_global(name) : real_dlsym()(handle, name);
  if (found == exported_trampoline(api, index)) {
    /* Untraced, the search would have gone on past us. */
    found = find_global(name);
    if (!found && handle == RTLD_DEFAULT && !(found = find_beside(caller, name)))
      return find_global(name); /* fails again, and so leaves a message for dlerror */
  } else if (handle == RTLD_DEFAULT) {
    return found; /* defined ahead of us: by the program itself, or by another tool */
  }
  /* A runtime that looks up its own drivers gets their real functions. */
  if (!found || (thapi_thread.inside & api->bit))
    return found;
  return trampoline_for(api, index, found);
}

/* Like index_of, this calls nothing in libc. */
__attribute__((no_sanitize("address", "undefined"))) static bool starts_with(const char *name, const char *prefix) {
  while (*prefix && *name == *prefix)
    name++, prefix++;
  return !*prefix;
}

/* Called by dlsym in entry.S. Returns the function that is to answer instead, or NULL. */
__attribute__((no_sanitize("address", "undefined"))) dlsym_function thapi_dlsym_filter(void *handle, const char *name,
                                                                                       const void *caller,
                                                                                       void **answer) {
  /* A lookup is how a program enters a library that it has just opened. */
  if (handle != RTLD_DEFAULT && handle != RTLD_NEXT)
    restore_weak_references();
  for (size_t i = 0; i < sizeof apis / sizeof *apis; i++) {
    int64_t index = apis[i] ? index_of(apis[i], name) : -1;
    /* RTLD_NEXT from a library is another interposer, which our wrapper already calls. */
    if (index >= 0 && (handle != RTLD_NEXT || in_main_program(caller))) {
      *answer = look_up(apis[i], index, handle, caller);
      return NULL;
    }
  }
  if (starts_with(name, "rocprofiler_") && (*answer = answer_rocprofiler(handle, name, caller)))
    return NULL;
  if (handle == RTLD_NEXT && (*answer = find_next_during_load(name, caller)))
    return NULL;
  return real_dlsym();
}
