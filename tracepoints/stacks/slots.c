/* Copies an interrupted thread's registers, stack and Python frames into a slot. Unwinding here would need the dynamic
 * linker's lock, which the thread may be in the middle of taking. */
#include "slots.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "peek.h"
#include "preload.h"
#include "ticks.h"

enum { SLOTS_APART = 13 };

static struct slots *shared;
static struct {
  uint64_t began, pid_namespace;
  int32_t rank;
  enum slot_kind samples;
  bool sends_maps;
  unsigned maps_sent_at; /* atomic: one more than thapi_library_changes then, or zero */
} process;

uint64_t map_slots(const char *path) {
  int file = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
  if (file < 0)
    return 0;
  void *memory = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  syscall(SYS_close, file);
  return memory == MAP_FAILED ? 0 : (shared = memory)->period;
}

void note_process(enum slot_kind samples, bool sends_maps) {
  struct stat namespace = {0};
  stat("/proc/self/ns/pid", &namespace);
  const char *rank = thapi_rank();
  process.began = time_on(CLOCK_MONOTONIC);
  process.pid_namespace = namespace.st_ino;
  process.rank = rank ? atoi(rank) : -1;
  process.samples = samples;
  process.sends_maps = sends_maps;
  process.maps_sent_at = 0;
}

/* Returns the stack pointer. */
static uintptr_t copy_registers(uint64_t *registers, const mcontext_t *context) {
#if defined(__x86_64__)
  static const int order[REGISTER_COUNT] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI, REG_RDI,
                                            REG_RBP, REG_RSP, REG_RIP, REG_R8,  REG_R9,  REG_R10,
                                            REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  for (int i = 0; i < REGISTER_COUNT; i++)
    registers[i] = context->gregs[order[i]];
  return context->gregs[REG_RSP];
#else
  for (int i = 0; i < 31; i++)
    registers[i] = context->regs[i];
  registers[32] = context->pc;
  return registers[31] = context->sp;
#endif
}

static size_t copy_stack(char *copy, uintptr_t start) {
  size_t size = 0;
  while (size < STACK_COPY_SIZE && is_page_readable(start + size)) {
    size_t part = SMALLEST_PAGE - (start + size) % SMALLEST_PAGE;
    part = part < STACK_COPY_SIZE - size ? part : STACK_COPY_SIZE - size;
    copy_unchecked(copy + size, (const char *)start + size, part);
    size += part;
  }
  return size;
}

/* NULL if all are taken. A thread keeps to the same few, which then stay in its CPU's cache. */
static struct slot *take_slot(enum slot_kind kind) {
  uint64_t tid = syscall(SYS_gettid);
  for (uint64_t tries = 0; tries < shared->count; tries++) {
    uint64_t at = (tid * SLOTS_APART + tries) % shared->count;
    uint8_t state = SLOT_FREE;
    if (!__atomic_compare_exchange_n(&shared->states[at], &state, SLOT_TAKEN, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED))
      continue;
    struct slot *slot = &shared->slots[at];
    slot->began = process.began;
    slot->kind = kind;
    slot->pid_namespace = process.pid_namespace;
    slot->pid = syscall(SYS_getpid);
    slot->tid = tid;
    slot->rank = process.rank;
    slot->stack_size = slot->python_size = 0;
    return slot;
  }
  return NULL;
}

static void hand_over(struct slot *slot) {
  slot->time = time_on(CLOCK_MONOTONIC);
  __atomic_store_n(&shared->states[slot - shared->slots], SLOT_FULL, __ATOMIC_RELEASE);
}

/* The collector would look too late: the process may have ended by then, or replaced a library. */
static bool send_maps(void) {
  int file = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
  long count = 1;
  struct slot *slot;
  for (int kind = SLOT_MAPS_BEGIN; file >= 0 && count > 0 && (slot = take_slot(kind)); kind = SLOT_MAPS_MORE) {
    while (slot->stack_size < STACK_COPY_SIZE &&
           (count = syscall(SYS_read, file, slot->stack + slot->stack_size, STACK_COPY_SIZE - slot->stack_size)) > 0)
      slot->stack_size += count;
    hand_over(slot);
  }
  if (file >= 0)
    syscall(SYS_close, file);
  return count <= 0;
}

static unsigned true_periods(unsigned counted) {
  unsigned missed, periods = corrected_periods(counted, &missed);
  if (process.samples == SLOT_SAMPLE_BESIDE_EVENTS) /* they make up for missed ticks */
    return periods < counted ? periods : counted;
  if (missed)
    __atomic_fetch_add(&shared->lost, missed, __ATOMIC_RELAXED);
  return periods;
}

void count_last_gap(void) { true_periods(0); }

bool hand_over_sample(const ucontext_t *interrupted, unsigned counted) {
  unsigned periods = true_periods(counted);
  if (!periods)
    return false;
  unsigned changes = 1 + __atomic_load_n(&thapi_library_changes, __ATOMIC_RELAXED);
  if (process.sends_maps && __atomic_exchange_n(&process.maps_sent_at, changes, __ATOMIC_RELAXED) != changes &&
      !send_maps())
    __atomic_store_n(&process.maps_sent_at, 0, __ATOMIC_RELAXED);
  struct slot *slot = take_slot(process.samples);
  if (!slot) {
    __atomic_fetch_add(&shared->lost, periods, __ATOMIC_RELAXED);
    return true;
  }
  slot->duration = periods * shared->period;
  slot->stack_size = copy_stack(slot->stack, copy_registers(slot->registers, &interrupted->uc_mcontext));
  slot->python_size = read_python_frames(slot->python, true);
  hand_over(slot);
  return true;
}
