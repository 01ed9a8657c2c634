/* The accessors through which libunwind sees a sample. unwind.h has the interface. */
#include "unwind.h"

#include <elf.h>
#include <string.h>
#include <unistd.h>

/* libunwind exports this for its own libunwind-ptrace, and perf uses it too. No installed header declares it. */
#define search_unwind_table UNW_OBJ(dwarf_search_unwind_table)
extern int search_unwind_table(unw_addr_space_t, unw_word_t ip, unw_dyn_info_t *, unw_proc_info_t *, int needs_info,
                               void *argument);

#if defined(__x86_64__)
enum { FRAME_POINTER = 6, STACK_POINTER = 7, RED_ZONE = 128 };
/* From DWARF's numbers, which are libunwind's. */
static const uint8_t place_of_register[REGISTER_COUNT] = {0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8};
#define PLACE_OF(number) place_of_register[number]
#else
enum { FRAME_POINTER = 29, STACK_POINTER = 31, RED_ZONE = 0 };
#define PLACE_OF(number) (number)
#endif

enum { CACHED_ADDRESSES = 1024, CACHED_BLOCKS = 1021, BLOCK_SIZE = 4096 };

struct walk {
  const struct space *space;
  const struct sample *sample;
  const struct mapping *latest; /* whose tables libunwind is reading */
  bool has_failed_to_read;
};

/* Bytes past the file's end are zeros. It is not mapped, since cp may cut it short at any time. */
static void read_bytes(int file, uint64_t offset, char *bytes, size_t size) {
  static struct block {
    uint64_t name; /* the descriptor, plus one, and the block's number */
    char bytes[BLOCK_SIZE];
  } cache[CACHED_BLOCKS];
  for (size_t part; size; size -= part, offset += part, bytes += part) {
    uint64_t name = (uint64_t)(file + 1) << 40 ^ offset / BLOCK_SIZE, within = offset % BLOCK_SIZE;
    struct block *block = &cache[name % CACHED_BLOCKS];
    if (block->name != name) {
      *block = (struct block){.name = name};
      (void)!pread(file, block->bytes, BLOCK_SIZE, offset - within);
    }
    part = size < BLOCK_SIZE - within ? size : BLOCK_SIZE - within;
    memcpy(bytes, block->bytes + within, part);
  }
}

/* False past the last. */
static bool read_segment(const struct mapping *mapping, size_t index, Elf64_Phdr *segment) {
  Elf64_Ehdr header;
  read_bytes(mapping->file, 0, (char *)&header, sizeof header);
  if (index < header.e_phnum)
    read_bytes(mapping->file, header.e_phoff + index * sizeof *segment, (char *)segment, sizeof *segment);
  return index < header.e_phnum;
}

static bool read_file(const struct mapping *mapping, uint64_t address, void *bytes, size_t size) {
  Elf64_Phdr segment;
  for (size_t i = 0; read_segment(mapping, i, &segment); i++) {
    uint64_t within = address - mapping->bias - segment.p_vaddr;
    if (segment.p_type == PT_LOAD && within < segment.p_filesz) {
      read_bytes(mapping->file, segment.p_offset + within, bytes, size);
      return true;
    }
  }
  return false;
}

static const struct mapping *mapping_at(const struct space *space, uint64_t address) {
  for (const struct mapping *each = space->mappings; each < space->mappings + space->count; each++)
    if (each->start <= address && address < each->end)
      return each;
  return NULL;
}

static int find_procedure(unw_addr_space_t unwinder, unw_word_t ip, unw_proc_info_t *found, int needs_info,
                          void *data) {
  struct walk *walk = data;
  const struct mapping *mapping = walk->latest = mapping_at(walk->space, ip);
  Elf64_Phdr segment;
  for (size_t i = 0; mapping && read_segment(mapping, i, &segment); i++) {
    /* .eh_frame_hdr, in the one encoding that linkers write: a sorted table of 32-bit pairs follows this. */
    struct {
      uint8_t form[4];
      uint32_t frames, count;
    } header;
    uint64_t start = mapping->bias + segment.p_vaddr;
    if (segment.p_type != PT_GNU_EH_FRAME || !read_file(mapping, start, &header, sizeof header) ||
        memcmp(header.form, "\x01\x1b\x03\x3b", sizeof header.form))
      continue;
    unw_dyn_info_t table = {
        .start_ip = mapping->start,
        .end_ip = mapping->end,
        .format = UNW_INFO_FORMAT_REMOTE_TABLE,
        .u.rti = {.segbase = start, .table_len = header.count, .table_data = start + sizeof header}};
    return search_unwind_table(unwinder, ip, &table, found, needs_info, data);
  }
  return -UNW_ENOINFO;
}

static int read_memory(unw_addr_space_t unwinder, unw_word_t address, unw_word_t *value, int writes, void *data) {
  (void)unwinder;
  struct walk *walk = data;
  const struct sample *sample = walk->sample;
  uint64_t above = address - sample->registers[STACK_POINTER];
  if (writes)
    return -UNW_EINVAL;
  if (above < sample->stack_size && sample->stack_size - above >= sizeof *value) {
    memcpy(value, sample->stack + above, sizeof *value);
    return 0;
  }
  /* In an epilogue the tables still say that a popped register is on the stack. Only this one matters for unwinding. */
  if ((int64_t)above < 0 && (int64_t)above >= -RED_ZONE) {
    *value = sample->registers[FRAME_POINTER];
    return 0;
  }
  if (walk->latest && read_file(walk->latest, address, value, sizeof *value))
    return 0;
  const struct mapping *code = mapping_at(walk->space, address);
  if (code && read_file(code, address, value, sizeof *value))
    return 0;
  walk->has_failed_to_read = true;
  return -UNW_EINVAL;
}

static int read_register(unw_addr_space_t unwinder, unw_regnum_t number, unw_word_t *value, int writes, void *data) {
  (void)unwinder;
  if (writes || number < 0 || number >= REGISTER_COUNT)
    return -UNW_EBADREG;
  *value = ((struct walk *)data)->sample->registers[PLACE_OF(number)];
  return 0;
}

static void release_nothing(unw_addr_space_t unwinder, unw_proc_info_t *info, void *data) {
  (void)unwinder, (void)info, (void)data;
}

static int find_no_list(unw_addr_space_t unwinder, unw_word_t *address, void *data) {
  (void)unwinder, (void)address, (void)data;
  return -UNW_ENOINFO;
}

bool space_init(struct space *space) {
  static unw_accessors_t accessors = {.find_proc_info = find_procedure,
                                      .put_unwind_info = release_nothing,
                                      .get_dyn_info_list_addr = find_no_list,
                                      .access_mem = read_memory,
                                      .access_reg = read_register};
  space->unwinder = unw_create_addr_space(&accessors, 0);
  if (space->unwinder) {
    unw_set_caching_policy(space->unwinder, UNW_CACHE_GLOBAL);
    unw_set_cache_size(space->unwinder, CACHED_ADDRESSES, 0);
  }
  return space->unwinder;
}

size_t unwind_sample(const struct space *space, const struct sample *sample, uint64_t *addresses, size_t most,
                     bool *is_whole) {
  struct walk walk = {space, sample, NULL, false};
  unw_cursor_t cursor;
  unw_word_t address;
  size_t count = 0;
  int step = unw_init_remote(&cursor, space->unwinder, &walk) ? -1 : 1;
  for (; step > 0 && count < most && !unw_get_reg(&cursor, UNW_REG_IP, &address); step = unw_step(&cursor)) {
    bool was_interrupted = !count || unw_is_signal_frame(&cursor) > 0;
    addresses[count++] = address - !was_interrupted;
    if (!mapping_at(space, address - !was_interrupted))
      break; /* without tables, libunwind would guess */
  }
  *is_whole = !step && !walk.has_failed_to_read;
  return count;
}
