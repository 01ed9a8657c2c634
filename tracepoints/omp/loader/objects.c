#include "objects.h"

#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "preload.h"

static bool is_named(const struct dl_phdr_info *object, const char *prefix) {
  const char *slash = strrchr(object->dlpi_name, '/');
  return !strncmp(slash ? slash + 1 : object->dlpi_name, prefix, strlen(prefix));
}

/* Python's wheels add a hash after a hyphen. */
static bool is_llvm(const struct dl_phdr_info *object) {
  return is_named(object, "libomp.so") || is_named(object, "libomp-");
}

static bool is_runtime(const struct dl_phdr_info *object) { return is_llvm(object) || is_named(object, "libiomp5"); }

static bool is_offload(const struct dl_phdr_info *object) { return is_named(object, "libomptarget.so"); }

static int note_runtime(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  struct loaded *loaded = data;
  loaded->runtime |= is_runtime(object);
  loaded->offload |= is_offload(object);
  loaded->llvm |= is_llvm(object);
  return 0;
}

struct loaded loaded_runtimes(void) {
  struct loaded loaded = {0};
  dl_iterate_phdr(note_runtime, &loaded);
  return loaded;
}

static bool is_sdk(const struct dl_phdr_info *object) { return is_named(object, "librocprofiler-sdk"); }

/* A profiler that the user named may take its OpenMP events through the SDK. */
static int is_idle_sdk(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size, (void)data;
  const char *tools = getenv("ROCP_TOOL_LIBRARIES");
  return is_sdk(object) && !(tools && *tools) && thapi_object_names(object, "ompt_start_tool");
}

bool has_idle_sdk(void) { return dl_iterate_phdr(is_idle_sdk, NULL); }

static int is_tool(struct dl_phdr_info *object, size_t size, void *path) {
  if (is_runtime(object) || is_offload(object) || is_named(object, "libthapi_") || (path && !*object->dlpi_name) ||
      is_idle_sdk(object, size, NULL) || !thapi_object_names(object, "ompt_start_tool"))
    return 0;
  if (path)
    snprintf(path, PATH_MAX, "%s", object->dlpi_name);
  return 1;
}

bool has_loaded_tool(void) { return dl_iterate_phdr(is_tool, NULL); }

bool find_tool_library(char *path) { return dl_iterate_phdr(is_tool, path); }
