/* Finds the API that a name belongs to, and hands out the trampoline for each real function. */
#include <dlfcn.h>

#include "apis.h"
#include "libraries.h"
#include "trampoline.h"

/* An API that was not selected is not preloaded, and its weak reference stays NULL. */
#define API(name) extern THAPI_PUBLIC struct thapi_api thapi_api_##name __attribute__((weak));
THAPI_APIS
#undef API
#define API(name) &thapi_api_##name,
static struct thapi_api *const apis[] = {THAPI_APIS};

/* One name can stand for several functions at once, one per library or per vendor. The exported trampoline serves the
 * global one, and each other gets a trampoline of its own from this pool. */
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

BEFORE_SANITIZERS static bool has_function(const struct thapi_api *api, const char *name, uint32_t *index) {
  if (*name < *api->functions[0].name || *name > *api->functions[api->count - 1].name)
    return false;
  for (uint32_t low = 0, high = api->count; low < high;) {
    *index = (low + high) / 2;
    int order = compare_names(name, api->functions[*index].name);
    if (!order)
      return true;
    if (order < 0)
      high = *index;
    else
      low = *index + 1;
  }
  return false;
}

BEFORE_SANITIZERS struct thapi_api *api_with(const char *name, uint32_t *index) {
  for (size_t i = 0; i < sizeof apis / sizeof *apis; i++)
    if (apis[i] && has_function(apis[i], name, index))
      return apis[i];
  return NULL;
}

void *exported_trampoline(const struct thapi_api *api, uint32_t index) {
  return (void *)(api->exported_code + index * THAPI_TRAMPOLINE_SIZE);
}

bool is_exported(const void *address) {
  for (size_t i = 0; i < sizeof apis / sizeof *apis; i++)
    if (apis[i] && address >= exported_trampoline(apis[i], 0) && address < exported_trampoline(apis[i], apis[i]->count))
      return true;
  return false;
}

static bool is_pooled(const char *address) {
  return address >= pool_code && address < pool_code + POOL_SIZE * THAPI_TRAMPOLINE_SIZE;
}

struct thapi_binding *binding_of(const struct thapi_api *api, const char *trampoline) {
  if (is_pooled(trampoline))
    return &pool[(trampoline - pool_code) / THAPI_TRAMPOLINE_SIZE];
  return is_exported(trampoline) ? &api->exported[(trampoline - api->exported_code) / THAPI_TRAMPOLINE_SIZE] : NULL;
}

static bool needs_trampoline(const char *address) {
  return !is_pooled(address) && !is_exported(address) && !gives_up_on_loader() && !is_data(address);
}

static void *find_pooled(struct thapi_binding wanted) {
  uint32_t used = __atomic_load_n(&pool_used, __ATOMIC_RELAXED);
  for (uint32_t slot = 0; slot < used && slot < POOL_SIZE; slot++)
    if (__atomic_load_n(&pool[slot].real, __ATOMIC_ACQUIRE) == wanted.real && pool[slot].api == wanted.api &&
        pool[slot].index == wanted.index && pool[slot].is_lazy == wanted.is_lazy)
      return (void *)(pool_code + slot * THAPI_TRAMPOLINE_SIZE);
  return NULL;
}

static void *add_to_pool(struct thapi_binding wanted) {
  uint32_t slot = __atomic_fetch_add(&pool_used, 1, __ATOMIC_RELAXED);
  if (slot >= POOL_SIZE) {
    if (slot == POOL_SIZE)
      thapi_warn("a process looked up over %d functions; the later ones ran untraced", POOL_SIZE);
    return wanted.real;
  }
  pool[slot].api = wanted.api;
  pool[slot].index = wanted.index;
  pool[slot].is_lazy = wanted.is_lazy;
  __atomic_store_n(&pool[slot].real, wanted.real, __ATOMIC_RELEASE);
  return (void *)(pool_code + slot * THAPI_TRAMPOLINE_SIZE);
}

/* A function keeps one address, however the program comes by it, and even if its library becomes global. */
void *trampoline_for(struct thapi_api *api, uint32_t index, void *real) {
  if (!needs_trampoline(real))
    return real;
  struct thapi_binding wanted = {.real = real, .api = api, .index = index};
  void *pooled = find_pooled(wanted);
  if (pooled)
    return pooled;
  bool is_global = find_global(api->functions[index].name) == real;
  dlerror();
  return is_global ? exported_trampoline(api, index) : add_to_pool(wanted);
}

void *lazy_trampoline_for(struct thapi_api *api, uint32_t index, void *real) {
  if (!needs_trampoline(real))
    return real;
  struct thapi_binding wanted = {.real = real, .api = api, .index = index, .is_lazy = true};
  void *pooled = find_pooled(wanted);
  return pooled ? pooled : add_to_pool(wanted);
}

void *thapi_intercept(struct thapi_api *api, const char *name, void *real) {
  uint32_t index;
  return name && real && has_function(api, name, &index) ? trampoline_for(api, index, real) : real;
}

bool thapi_is_defined_ahead(const struct thapi_api *api, uint32_t index) {
  return real_dlsym()(RTLD_DEFAULT, api->functions[index].name) != exported_trampoline(api, index);
}

/* A library's handle searches its dependencies too. */
static bool links(void *upper, const struct thapi_implementation *lower) {
  const struct thapi_function *functions = lower->api->functions;
  void *theirs = NULL;
  uint32_t index = 0;
  while (index < lower->api->count && !(theirs = real_dlsym()(lower->library, functions[index].name)))
    index++;
  bool linked = theirs && real_dlsym()(upper, functions[index].name) == theirs;
  dlerror();
  return linked;
}

bool thapi_links_active_api(const struct thapi_implementation *implementation, uint32_t *examined) {
  for (size_t i = 0; i < sizeof apis / sizeof *apis; i++) {
    const struct thapi_api *other = apis[i];
    if (!other || other == implementation->api || !other->bit ||
        __atomic_load_n(examined, __ATOMIC_RELAXED) & other->bit ||
        !__atomic_load_n(&other->implementations->wrappers, __ATOMIC_ACQUIRE))
      continue;
    if (implementation->library && other->implementations->library &&
        links(implementation->library, other->implementations))
      return true;
    __atomic_fetch_or(examined, other->bit, __ATOMIC_RELAXED);
  }
  return false;
}
