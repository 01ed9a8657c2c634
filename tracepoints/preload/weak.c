/* A program may ask whether a runtime is there by testing a weak reference to one of its functions.
 * The dynamic linker has bound those to our symbols; where nothing else has them, they become NULL again.
 * This covers the program and the libraries that it starts with. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libraries.h"

#if defined(__x86_64__)
enum { BINDS_ADDRESS = R_X86_64_GLOB_DAT, STORES_ADDRESS = R_X86_64_64 };
#else
enum { BINDS_ADDRESS = R_AARCH64_GLOB_DAT, STORES_ADDRESS = R_AARCH64_ABS64 };
#endif

static const Elf64_Phdr *segment(const struct dl_phdr_info *object, Elf64_Word type) {
  for (int i = 0; i < object->dlpi_phnum; i++)
    if (object->dlpi_phdr[i].p_type == type)
      return &object->dlpi_phdr[i];
  return NULL;
}

/* The linker has made the whole pages of this segment read-only. */
static void clear(const struct dl_phdr_info *object, void **slot) {
  const Elf64_Phdr *locked = segment(object, PT_GNU_RELRO);
  uintptr_t size = getpagesize(), page = (uintptr_t)slot & -size;
  uintptr_t start = locked ? object->dlpi_addr + locked->p_vaddr : 0;
  bool read_only = locked && page >= (start & -size) && page < ((start + locked->p_memsz) & -size);
  if (mprotect((void *)page, size, PROT_READ | PROT_WRITE))
    return;
  *slot = NULL;
  if (read_only)
    mprotect((void *)page, size, PROT_READ);
}

static int restore_in(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  const Elf64_Phdr *dynamic = segment(object, PT_DYNAMIC);
  if (!dynamic || !(dynamic->p_flags & PF_W)) /* only a writable one has had its addresses relocated */
    return 0;
  uintptr_t values[DT_NUM] = {0}, relative_count = 0;
  for (const Elf64_Dyn *entry = (void *)(object->dlpi_addr + dynamic->p_vaddr); entry->d_tag; entry++) {
    if (entry->d_tag > 0 && entry->d_tag < DT_NUM)
      values[entry->d_tag] = entry->d_un.d_val;
    else if (entry->d_tag == DT_RELACOUNT)
      relative_count = entry->d_un.d_val;
    if (entry->d_tag == DT_TEXTREL)
      return 0;
  }
  const Elf64_Rela *relocations = (void *)values[DT_RELA];
  for (size_t i = relative_count; i < values[DT_RELASZ] / sizeof *relocations; i++) {
    uint32_t type = ELF64_R_TYPE(relocations[i].r_info);
    void **slot = (void **)(object->dlpi_addr + relocations[i].r_offset);
    if ((type != BINDS_ADDRESS && type != STORES_ADDRESS) || (uintptr_t)slot % sizeof *slot || !is_exported(*slot))
      continue;
    const Elf64_Sym *symbol = (Elf64_Sym *)values[DT_SYMTAB] + ELF64_R_SYM(relocations[i].r_info);
    if (ELF64_ST_BIND(symbol->st_info) == STB_WEAK && !find_global((char *)values[DT_STRTAB] + symbol->st_name)) {
      clear(object, slot);
      dlerror();
    }
  }
  return 0;
}

__attribute__((constructor)) static void restore_weak_references(void) {
  int saved_errno = errno;
  dl_iterate_phdr(restore_in, NULL);
  errno = saved_errno;
}
