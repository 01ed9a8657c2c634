/* Preloaded. From ROCm 6.4 rocprofiler-sdk has an ompt_start_tool that always accepts, and a runtime tries that name
 * before OMP_TOOL_LIBRARIES. This one comes first. It declines if the SDK's is the only tool and nobody needs it, and
 * otherwise leads to what the runtime would have found. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

#include "objects.h"
#include "state.h"

typedef void *tool_starter(unsigned omp_version, const char *runtime_version);

struct library {
  size_t remaining;
  char path[PATH_MAX];
  const void *address;
};

static int note_nth(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  struct library *library = data;
  if (library->remaining--)
    return 0;
  snprintf(library->path, sizeof library->path, "%s", object->dlpi_name);
  library->address = object->dlpi_phdr;
  return 1;
}

/* GCC's runtime may be ahead with the second name, and only LLVM's and Intel's have the first. */
static bool links_runtime(void *handle, const Dl_info *runtime) {
  static const char *const names[] = {"__kmpc_fork_call", "omp_get_thread_num"};
  Dl_info definer;
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (dladdr(dlsym(handle, names[i]), &definer) && definer.dli_fbase == runtime->dli_fbase)
      return true;
  return false;
}

/* After the global scope, a runtime sees the library that it was opened with and that library's dependencies. That is
 * the first library which links it. Gives an address in it, or NULL. */
static const void *own_scope(const void *caller, tool_starter **found) {
  Dl_info runtime;
  struct library library;
  if (!dladdr(caller, &runtime))
    return NULL;
  for (size_t n = 1; library.remaining = n, dl_iterate_phdr(note_nth, &library); n++) { /* the program is the first */
    void *handle = dlopen(library.path, RTLD_LAZY | RTLD_NOLOAD);
    bool is_it = handle && links_runtime(handle, &runtime);
    if (is_it)
      *found = (tool_starter *)dlsym(handle, "ompt_start_tool");
    if (handle)
      dlclose(handle);
    if (is_it)
      return library.address;
  }
  return NULL;
}

static const struct link_map *object_at(const void *address) {
  struct link_map *object = NULL;
  return dladdr1(address, &(Dl_info){0}, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
}

/* The loader puts its resolver in the third slot of the table only if it binds lazily. */
static bool is_bound_lazily(const struct link_map *object) {
  for (const ElfW(Dyn) *entry = object->l_ld; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == DT_PLTGOT && entry->d_un.d_ptr >= object->l_addr)
      return ((void *const *)entry->d_un.d_ptr)[2];
  return false;
}

/* Whether a global definition came after the caller's reference was bound. libomptarget makes libomp's own global. */
static bool came_too_late(tool_starter *definition, const void *caller) {
  const struct link_map *runtime = object_at(caller), *definer = object_at((void *)definition);
  while (definer && definer != runtime)
    definer = definer->l_prev;
  return definer && !is_bound_lazily(runtime);
}

THAPI_PUBLIC void *ompt_start_tool(unsigned omp_version, const char *runtime_version) {
  static __thread bool busy; /* a tool may pass the call on */
  if (busy)
    return NULL;
  int saved_errno = errno;
  tool_starter *next = (tool_starter *)dlsym(RTLD_NEXT, "ompt_start_tool");
  tool_starter *private = NULL;
  const void *caller = __builtin_return_address(0), *scope = own_scope(caller, &private);
  if (private && (!next || came_too_late(next, caller)))
    next = private;
  if (has_sdk_tool() && !has_loaded_tool(scope))
    next = NULL;
  dlerror();
  errno = saved_errno;
  busy = true;
  void *tool = next ? next(omp_version, runtime_version) : NULL;
  busy = false;
  return tool;
}
