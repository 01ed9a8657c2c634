#include "libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

#include "trampoline.h"

/* This and the filter that calls it run while a sanitizer is still looking up its own functions. */
__attribute__((no_sanitize("address", "undefined"))) dlsym_function real_dlsym(void) {
  static dlsym_function found;
  if (!found) {
#if defined(__x86_64__)
    found = (dlsym_function)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#else
    found = (dlsym_function)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
#endif
  }
  return found;
}

void *exported_trampoline(const struct thapi_api *api, uint32_t index) {
  return (void *)(api->exported_code + index * THAPI_TRAMPOLINE_SIZE);
}

/* iprof preloads this library after those that export the APIs' symbols, so "next" skips them. The
 * volatile keeps the compiler from making a tail call, which would change whose next is meant. */
void *find_global(const char *name) {
  void *volatile found = real_dlsym()(RTLD_NEXT, name);
  return found;
}

static struct link_map *object_at(const void *address) {
  Dl_info info;
  struct link_map *object = NULL;
  return dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

bool in_main_program(const void *address) {
  struct link_map *object = object_at(address);
  return object && !object->l_name[0];
}

static void *find_in(const char *path, const char *name) {
  /* The main program has no path, and its scope is the global one, which starts with us. */
  void *handle = path[0] ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (!handle)
    return NULL;
  void *found = real_dlsym()(handle, name);
  dlclose(handle);
  return found;
}

void *find_beside(const void *address, const char *name) {
  struct link_map *object = object_at(address);
  return object ? find_in(object->l_name, name) : NULL;
}

struct nth_object {
  size_t remaining;
  char path[PATH_MAX];
};

static int copy_nth_path(struct dl_phdr_info *info, size_t size, void *data) {
  (void)size;
  struct nth_object *wanted = data;
  if (wanted->remaining--)
    return 0;
  snprintf(wanted->path, sizeof wanted->path, "%s", info->dlpi_name);
  return 1;
}

/* dlopen from inside dl_iterate_phdr would take the loader's two locks in the wrong order, so each
 * walk only fetches one path. */
void *find_anywhere(const struct thapi_api *api, uint32_t index) {
  for (size_t position = 0;; position++) {
    struct nth_object object = {.remaining = position};
    if (!dl_iterate_phdr(copy_nth_path, &object))
      return NULL;
    void *found = find_in(object.path, api->functions[index].name);
    if (found && found != exported_trampoline(api, index))
      return found;
  }
}

void *keep_loaded(const void *address) {
  struct link_map *object = object_at(address);
  return object && object->l_name[0] ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}
