/* A library that we load for our own use must not take the place of the program's. The dynamic linker would give it to
 * anyone who asked for its soname, whichever file their search would have found. */
#include <dlfcn.h>
#include <link.h>

#include "libraries.h"

/* Offset zero in a table of strings is the empty one. */
static int blank_soname(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  const struct link_map *library = data;
  if (object->dlpi_name != library->l_name)
    return 0;
  for (Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == DT_SONAME)
      thapi_overwrite(object, (void **)&entry->d_un, NULL);
  return 1;
}

void *thapi_open_privately(const char *path) {
  void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  struct link_map *library;
  if (!handle && (handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL)) && !dlinfo(handle, RTLD_DI_LINKMAP, &library))
    dl_iterate_phdr(blank_soname, library);
  return handle;
}
