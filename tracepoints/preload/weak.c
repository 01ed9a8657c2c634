/* Resets weak references that only our symbols satisfy.
 *
 * A program may ask whether a runtime is there by testing a weak reference to one of its functions. The dynamic
 * linker has bound those to our symbols; where nothing else has them, they become NULL again. A library that is
 * opened later has its turn at the next lookup or first call, so after its constructors. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sched.h>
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
void thapi_overwrite(const struct dl_phdr_info *object, void **slot, void *value) {
  const Elf64_Phdr *locked = segment(object, PT_GNU_RELRO);
  uintptr_t size = getpagesize(), page = (uintptr_t)slot & -size;
  uintptr_t start = locked ? object->dlpi_addr + locked->p_vaddr : 0;
  bool read_only = locked && page >= (start & -size) && page < ((start + locked->p_memsz) & -size);
  /* One thread must not lock the page again while another is writing to it. */
  static bool busy;
  while (__atomic_test_and_set(&busy, __ATOMIC_ACQUIRE))
    sched_yield();
  if (!read_only || !mprotect((void *)page, size, PROT_READ | PROT_WRITE)) {
    *slot = value;
    if (read_only)
      mprotect((void *)page, size, PROT_READ);
  }
  __atomic_clear(&busy, __ATOMIC_RELEASE);
}

/* A walk through the weak references that are bound to our symbols, which stops at each. */
struct walk {
  size_t objects_done, objects_met, next_relocation;
  struct dl_phdr_info object;
  void **slot;
  const char *name;
};

static bool find_next_in(const struct dl_phdr_info *object, struct walk *walk) {
  const Elf64_Phdr *dynamic = segment(object, PT_DYNAMIC);
  if (!dynamic || !(dynamic->p_flags & PF_W)) /* only a writable one has had its addresses relocated */
    return false;
  uintptr_t values[DT_NUM] = {0};
  for (const Elf64_Dyn *entry = (void *)(object->dlpi_addr + dynamic->p_vaddr); entry->d_tag; entry++) {
    if (entry->d_tag > 0 && entry->d_tag < DT_NUM)
      values[entry->d_tag] = entry->d_un.d_val;
    else if (entry->d_tag == DT_RELACOUNT && !walk->next_relocation)
      walk->next_relocation = entry->d_un.d_val;
    if (entry->d_tag == DT_TEXTREL)
      return false;
  }
  while (walk->next_relocation < values[DT_RELASZ] / sizeof(Elf64_Rela)) {
    const Elf64_Rela *relocation = (Elf64_Rela *)values[DT_RELA] + walk->next_relocation++;
    uint32_t type = ELF64_R_TYPE(relocation->r_info);
    void **slot = (void **)(object->dlpi_addr + relocation->r_offset);
    if ((type != BINDS_ADDRESS && type != STORES_ADDRESS) || (uintptr_t)slot % sizeof *slot)
      continue;
    const Elf64_Sym *symbol = (Elf64_Sym *)values[DT_SYMTAB] + ELF64_R_SYM(relocation->r_info);
    if (ELF64_ST_BIND(symbol->st_info) == STB_WEAK && is_exported(*slot)) {
      walk->object = (struct dl_phdr_info){
          .dlpi_addr = object->dlpi_addr, .dlpi_phdr = object->dlpi_phdr, .dlpi_phnum = object->dlpi_phnum};
      walk->slot = slot;
      walk->name = (char *)values[DT_STRTAB] + symbol->st_name;
      return true;
    }
  }
  return false;
}

static int find_next(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  struct walk *walk = data;
  if (walk->objects_met++ < walk->objects_done)
    return 0;
  if (find_next_in(object, walk))
    return 1;
  walk->objects_done++;
  walk->next_relocation = 0;
  return 0;
}

struct census {
  size_t objects;
  uint64_t opened;
};

static uint64_t opened_at_last_walk;

static int count_object(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  struct census *census = data;
  *census = (struct census){census->objects + 1, object->dlpi_adds};
  return census->opened == __atomic_load_n(&opened_at_last_walk, __ATOMIC_ACQUIRE);
}

static bool started;

/* A lookup from inside dl_iterate_phdr would take the loader's two locks in the wrong order. An earlier
 * constructor may have opened a library that links the runtime outside the global scope. */
__attribute__((noinline)) static void walk_new_objects(void) {
  uint64_t opened_before = __atomic_load_n(&opened_at_last_walk, __ATOMIC_ACQUIRE);
  struct census census = {0};
  dl_iterate_phdr(count_object, &census);
  if (census.opened == opened_before || census.opened == __atomic_load_n(&opened_at_last_walk, __ATOMIC_ACQUIRE))
    return;
  int saved_errno = errno;
  find_global("dlsym"); /* waits for any other thread's dlopen, so all that were counted are relocated */
  /* New objects join the end of the list. */
  size_t fresh = census.opened - opened_before;
  struct walk walk = {.objects_done = fresh < census.objects ? census.objects - fresh : 0};
  for (; dl_iterate_phdr(find_next, &walk); walk.objects_met = 0) {
    if (!find_global(walk.name) && !find_beside(walk.slot, walk.name))
      thapi_overwrite(&walk.object, walk.slot, NULL);
    dlerror();
  }
  __atomic_store_n(&opened_at_last_walk, census.opened, __ATOMIC_RELEASE);
  errno = saved_errno;
}

/* A sanitizer that is starting up comes here through dlsym, and cannot yet serve dl_iterate_phdr. */
__attribute__((no_sanitize("address", "undefined"))) void restore_weak_references(void) {
  if (started)
    walk_new_objects();
}

__attribute__((constructor)) static void start(void) {
  walk_new_objects();
  started = true;
}
