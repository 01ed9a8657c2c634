/* Reads the kernel's list, since the dynamic linker's has relative paths, and no inodes. */
#include "mappings.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime.h"
#include "spool.h"

static struct mapping {
  uint64_t start, end, offset, inode;
  uint32_t id;
  struct mapping *next;
} *known;

bool has_met_python;

/* For free. NULL if it cannot be read. */
static char *read_list(void) {
  int file = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return NULL;
  char *text = NULL;
  size_t size = 0, capacity = 0;
  for (long count = 1; count > 0; size += count > 0 ? count : 0) {
    char *larger = size + 1 < capacity ? text : realloc(text, capacity = 2 * capacity + 65536);
    if (!larger)
      break;
    text = larger;
    count = syscall(SYS_read, file, text + size, capacity - size - 1);
  }
  if (text)
    text[size] = '\0';
  syscall(SYS_close, file);
  return text;
}

/* Returns the path in the line for that address, which ends at a newline, or NULL if there is no such line. */
static const char *find_line(const char *list, uintptr_t address, struct mapping *found) {
  for (char *at = (char *)list, *end; at && (end = strchr(at, '\n')); at = end + 1) {
    found->start = strtoull(at, &at, 16);
    found->end = strtoull(at + 1, &at, 16);
    if (address < found->start || address >= found->end)
      continue;
    found->offset = strtoull(at + sizeof " rwxp", &at, 16);
    found->inode = strtoull(strchr(at + 1, ' '), &at, 10); /* after the device */
    return at + strspn(at, " ");
  }
  return NULL;
}

static uint32_t describe(const struct mapping *mapping, const char *path) {
  size_t length = strcspn(path, "\n");
  struct spool_mapping *record = new_record(SPOOL_MAPPING, sizeof *record + length + 1);
  if (!record)
    return 0;
  struct stat namespace = {0};
  stat("/proc/self/ns/pid", &namespace);
  *record = (struct spool_mapping){record->header, mapping->start,   mapping->end, mapping->offset,
                                   mapping->inode, namespace.st_ino, getpid()};
  if (strstr(memcpy(record + 1, path, length), "/libpython3"))
    __atomic_store_n(&has_met_python, true, __ATOMIC_RELAXED);
  uint32_t id = append_record(record);
  free(record);
  return id;
}

uint32_t mapping_at(uintptr_t address) {
  for (const struct mapping *each = known; each; each = each->next)
    if (each->start <= address && address < each->end)
      return each->id;
  char *list = read_list();
  struct mapping found = {.next = known}, *kept;
  const char *path = find_line(list, address, &found);
  if (path && found.inode && (found.id = describe(&found, path)) && (kept = malloc(sizeof *kept)))
    *(known = kept) = found;
  free(list);
  return found.id;
}

bool forget_unmapped(void) {
  char *list = known ? read_list() : NULL;
  bool any = false;
  for (struct mapping **place = &known, *each; (each = *place);) {
    struct mapping now;
    if (find_line(list, each->start, &now) && now.inode == each->inode &&
        now.start - now.offset == each->start - each->offset) {
      place = &each->next;
    } else {
      *place = each->next;
      free(each);
      any = true;
    }
  }
  free(list);
  return any;
}
