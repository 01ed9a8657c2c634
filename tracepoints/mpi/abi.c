/* Finds out which MPI the program has loaded. */
#include <dlfcn.h>
#include <link.h>

#include "tracer.h"

struct abi abi;

static uintptr_t code_start, code_size;

bool is_in_library(const void *code) { return (uintptr_t)code - code_start < code_size; }

static int find_segment(struct dl_phdr_info *object, size_t size, void *function) {
  (void)size;
  for (const Elf64_Phdr *each = object->dlpi_phdr; each < object->dlpi_phdr + object->dlpi_phnum; each++) {
    uintptr_t start = object->dlpi_addr + each->p_vaddr;
    if (each->p_type == PT_LOAD && (uintptr_t)function - start < each->p_memsz) {
      code_start = start;
      code_size = each->p_memsz;
      return 1;
    }
  }
  return 0;
}

/* A program that names one of Open MPI's objects holds the copy that everyone uses. */
static uintptr_t object_address(void *library, const char *name) {
  void *global = dlsym(RTLD_DEFAULT, name);
  return (uintptr_t)(global ? global : dlsym(library, name));
}

static struct abi identify(void *library, const char *path) {
  int major = -1, minor;
  PMPI(Abi_get_version)(&major, &minor); /* allowed at any time; leaves -1 in a library with an ABI of its own */
  if (major == 1)
    return (struct abi){.known = true,
                        .proc_null = -3,
                        .root = -4,
                        .cartesian = 211,
                        .graph = 212,
                        .in_place = (void *)1,
                        .truncated = 15,
                        .error_in_status = 19,
                        .pending = 18,
                        .status_size = 32,
                        .world = 0x101,
                        .self = 0x102,
                        .comm_null = 0x100,
                        .byte = 0x247,
                        .no_op = 0x3d,
                        .message_no_proc = 0x129};
  if (major > 0 || strstr(basename(path), "mpi_abi")) /* a later standard ABI, or a draft */
    return (struct abi){0};
  if (dlsym(library, "ompi_mpi_comm_world"))
    return (struct abi){.known = true,
                        .is_open_mpi = true,
                        .proc_null = -2,
                        .root = -4,
                        .cartesian = 1,
                        .graph = 2,
                        .in_place = (void *)1,
                        .truncated = 15,
                        .error_in_status = 18,
                        .pending = 19,
                        .status_size = 24,
                        .world = object_address(library, "ompi_mpi_comm_world"),
                        .self = object_address(library, "ompi_mpi_comm_self"),
                        .comm_null = object_address(library, "ompi_mpi_comm_null"),
                        .byte = object_address(library, "ompi_mpi_byte"),
                        .no_op = object_address(library, "ompi_mpi_op_no_op"),
                        .message_no_proc = object_address(library, "ompi_message_no_proc")};
  if (dlsym(library, "MPIR_Dup_fn")) /* what MPI_DUP_FN stands for, so all of MPICH's family export it */
    return (struct abi){.known = true,
                        .has_int_handles = true,
                        .proc_null = -1,
                        .root = -3,
                        .cartesian = 2,
                        .graph = 1,
                        .in_place = (void *)-1,
                        .truncated = 14,
                        .error_in_status = 17,
                        .pending = 18,
                        .status_size = 20,
                        .source_in_status = 2,
                        .status_ignore = (void *)1,
                        .world = 0x44000000,
                        .self = 0x44000001,
                        .comm_null = 0x04000000,
                        .byte = 0x4c00010d,
                        .no_op = 0x5800000e,
                        .message_no_proc = 0x6c000000};
  return (struct abi){0};
}

__attribute__((constructor)) static void find_library(void) {
  void *function = PMPI(Type_size_x);
  Dl_info info;
  void *library = NULL;
  if (dladdr(function, &info) && info.dli_saddr == function) /* the stand-in for an absent one has no symbol */
    library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library) {
    dl_iterate_phdr(find_segment, function);
    abi = identify(library, info.dli_fname);
  }
  dlerror();
}
