/* Finds libcupti. Once a copy is loaded, the program gets that one under the same soname, so the places where it would
 * find its own come first. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

#include "tracer.h"

static void *open_in(const char *folder, size_t length, const char *below, const char *soname) {
  char path[PATH_MAX];
  int needed = snprintf(path, sizeof path, "%.*s/%s%s", (int)length, folder, below, soname);
  return length && needed < PATH_MAX ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : NULL;
}

/* NVIDIA's wheels, in the environment of a Python program. */
static void *open_in_packages(const char *loaded, const char *soname) {
  const char *end = strstr(loaded, "-packages/");
  if (!end)
    return NULL;
  size_t length = end + strlen("-packages") - loaded;
  void *library = open_in(loaded, length, "nvidia/cu13/lib/", soname);
  return library ? library : open_in(loaded, length, "nvidia/cuda_cupti/lib/", soname);
}

static void *open_in_toolkit(const char *loaded, const char *soname) {
  static const char *const places[] = {"", "../extras/CUPTI/lib64/", "../../../extras/CUPTI/lib64/"};
  const char *name = strrchr(loaded, '/');
  if (!name || strncmp(name, "/libcudart.", strlen("/libcudart.")))
    return NULL;
  void *library = NULL;
  for (size_t i = 0; !library && i < sizeof places / sizeof *places; i++)
    library = open_in(loaded, name - loaded, places[i], soname);
  return library;
}

static int list_path(struct dl_phdr_info *object, size_t size, void *list) {
  (void)size;
  return fwrite(object->dlpi_name, strlen(object->dlpi_name) + 1, 1, list) != 1;
}

/* dlopen from inside dl_iterate_phdr would take the loader's two locks in the wrong order. */
static void *open_beside_loaded(void *(*open)(const char *loaded, const char *soname), const char *soname) {
  char *paths = NULL;
  size_t size = 0;
  FILE *list = open_memstream(&paths, &size);
  if (!list)
    return NULL;
  dl_iterate_phdr(list_path, list);
  fclose(list);
  void *library = NULL;
  for (const char *path = paths; !library && path < paths + size; path += strlen(path) + 1)
    library = open(path, soname);
  free(paths);
  return library;
}

/* iprof lists the toolkits' folders and its own packages. */
static void *open_where_iprof_says(const char *soname) {
  void *library = NULL;
  for (const char *folder = getenv("THAPI_CUPTI_PATH"); !library && folder && *folder;) {
    size_t length = strcspn(folder, ":");
    library = open_in(folder, length, "", soname);
    folder += length + (folder[length] == ':');
  }
  return library;
}

void *cuda_open_cupti(int major, bool only_if_loaded) {
  char soname[32];
  snprintf(soname, sizeof soname, "libcupti.so.%d", major);
  if (only_if_loaded)
    return dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
  void *library = open_beside_loaded(open_in_packages, soname);
  library = library ? library : open_beside_loaded(open_in_toolkit, soname);
  library = library ? library : dlopen(soname, RTLD_LAZY | RTLD_LOCAL);
  return library ? library : open_where_iprof_says(soname);
}
