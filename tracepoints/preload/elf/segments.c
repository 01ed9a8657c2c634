/* Reads the loaded objects' program headers, and stores into the objects. objects.h has the interface. */
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libraries.h"

struct place {
  uintptr_t address;
  bool is_loaded, is_locked; /* the latter by the dynamic linker, once it has relocated the object */
  Elf64_Word flags;
};

static int find_place(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  struct place *place = data;
  uintptr_t page_size = getpagesize();
  for (const Elf64_Phdr *each = object->dlpi_phdr; each < object->dlpi_phdr + object->dlpi_phnum; each++) {
    uintptr_t start = object->dlpi_addr + each->p_vaddr, end = start + each->p_memsz;
    if (each->p_type == PT_LOAD && place->address >= start && place->address < end)
      place->is_loaded = true, place->flags = each->p_flags;
    if (each->p_type == PT_GNU_RELRO)
      place->is_locked |= place->address >= (start & -page_size) && place->address < (end & -page_size);
  }
  return place->is_loaded;
}

static struct place place_of(const void *address) {
  struct place place = {.address = (uintptr_t)address};
  if (is_loader_stuck())
    return place;
  hold_forks();
  dl_iterate_phdr(find_place, &place);
  release_forks();
  return place;
}

bool is_data(const void *address) {
  struct place place = place_of(address);
  return place.is_loaded && !(place.flags & PF_X);
}

bool is_overwritable(const void *address) { return place_of(address).flags & PF_W; }

bool is_yet_to_be_locked(void *address) {
  /* This has the kernel store the value that is there, which fails if the page is read-only. */
  int unchanged = FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0);
  return place_of(address).is_locked &&
         syscall(SYS_futex, &(int){0}, FUTEX_WAKE_OP_PRIVATE, 0, 0, address, unchanged) >= 0;
}

/* This may run before the constructor of a preload that wraps mprotect. */
static void store(struct place place, void *value) {
  bool is_read_only = place.is_locked || !(place.flags & PF_W);
  int protection = PROT_READ | (place.flags & PF_X ? PROT_EXEC : 0);
  uintptr_t size = getpagesize();
  void *page = (void *)(place.address & -size);
  /* One thread must not lock the page again while another is writing to it. */
  static bool busy;
  hold_forks();
  while (__atomic_test_and_set(&busy, __ATOMIC_ACQUIRE))
    sched_yield();
  if (!is_read_only || !syscall(SYS_mprotect, page, size, protection | PROT_WRITE)) {
    *(void **)place.address = value;
    if (is_read_only)
      syscall(SYS_mprotect, page, size, protection);
  }
  __atomic_clear(&busy, __ATOMIC_RELEASE);
  release_forks();
}

void thapi_overwrite(void **slot, void *value) {
  struct place place = place_of(slot);
  if (place.flags & PF_W)
    store(place, value);
}

void overwrite_constant(void **slot, void *value) {
  struct place place = place_of(slot);
  if (place.is_loaded)
    store(place, value);
}

static int add_tls(struct dl_phdr_info *object, size_t size, void *total) {
  (void)size;
  for (const Elf64_Phdr *each = object->dlpi_phdr; each < object->dlpi_phdr + object->dlpi_phnum; each++)
    if (each->p_type == PT_TLS)
      *(size_t *)total += each->p_memsz + each->p_align;
  return 0;
}

size_t size_of_tls(void) {
  size_t total = 0;
  dl_iterate_phdr(add_tls, &total);
  return total;
}
