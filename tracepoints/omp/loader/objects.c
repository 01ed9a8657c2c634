#include "objects.h"

#include <link.h>
#include <string.h>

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

static bool names_entry_point(const struct dl_phdr_info *object, const ElfW(Dyn) *entry) {
  static const char wanted[] = "\0ompt_start_tool";
  ElfW(Addr) strings = 0;
  size_t size = 0;
  for (; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == DT_STRTAB)
      strings = entry->d_un.d_ptr;
    else if (entry->d_tag == DT_STRSZ)
      size = entry->d_un.d_val;
  /* The loader cannot relocate a read-only dynamic section, such as the vDSO's. */
  if (strings && strings < object->dlpi_addr)
    strings += object->dlpi_addr;
  return strings && memmem((const void *)strings, size, wanted, sizeof wanted);
}

static int is_tool(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size, (void)data;
  if (is_runtime(object) || is_offload(object) || is_named(object, "libthapi_") || is_named(object, "linux-vdso"))
    return 0;
  for (const ElfW(Phdr) *header = object->dlpi_phdr; header < object->dlpi_phdr + object->dlpi_phnum; header++)
    if (header->p_type == PT_DYNAMIC)
      return names_entry_point(object, (const void *)(object->dlpi_addr + header->p_vaddr));
  return 0;
}

bool has_loaded_tool(void) { return dl_iterate_phdr(is_tool, NULL); }
