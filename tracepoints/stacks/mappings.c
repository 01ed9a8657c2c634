/* Reads the kernel's list, since the dynamic linker's has relative paths, and no inodes. */
#include "mappings.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime.h"
#include "spool.h"

enum { MOST_KNOWN = 2048 };

static struct mapping {
  uint64_t start, end, offset, inode, modified;
  uint32_t id;
  bool is_still_there;
} known[MOST_KNOWN];
static size_t known_count;

bool has_met_python;

/* Returns its path. */
static const char *parse(char *line, struct mapping *found) {
  found->start = strtoull(line, &line, 16);
  found->end = strtoull(line + 1, &line, 16);
  found->offset = strtoull(line + sizeof " rwxp", &line, 16);
  found->inode = strtoull(strchr(line + 1, ' '), &line, 10); /* after the device */
  return line + strspn(line, " ");
}

/* Calls `visit` for each executable mapping of a file, until that returns true. */
static void for_each_mapping(bool (*visit)(struct mapping *, const char *path, void *data), void *data) {
  static char text[4 * PATH_MAX];
  int file = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
  bool is_done = file < 0;
  for (long size = 0, count; !is_done && (count = syscall(SYS_read, file, text + size, sizeof text - size)) > 0;) {
    char *line = text, *last = text + size + count;
    for (char *end; !is_done && (end = memchr(line, '\n', last - line)); line = end + 1) {
      struct mapping found = {0};
      *end = '\0';
      const char *path = strchr(line, ' ')[3] == 'x' ? parse(line, &found) : NULL;
      is_done = found.inode && visit(&found, path, data);
    }
    memmove(text, line, size = last - line);
  }
  if (file >= 0)
    syscall(SYS_close, file);
}

/* A library that is overwritten in place keeps its inode, and may come back at the same addresses. */
static uint64_t time_of(const char *path, uint64_t inode) {
  struct stat file;
  bool is_same = !stat(path, &file) && file.st_ino == inode;
  return is_same ? file.st_mtim.tv_sec * UINT64_C(1000000000) + file.st_mtim.tv_nsec : 0;
}

struct search {
  uintptr_t address;
  uint32_t id;
};

static bool describe_if_wanted(struct mapping *found, const char *path, void *data) {
  struct search *search = data;
  if (search->address < found->start || search->address >= found->end)
    return false;
  struct stat namespace = {0};
  stat("/proc/self/ns/pid", &namespace);
  found->modified = time_of(path, found->inode);
  struct spool_mapping *record = new_record(SPOOL_MAPPING, sizeof *record + strlen(path) + 1);
  *record = (struct spool_mapping){record->header, found->start,     found->end, found->offset,
                                   found->inode,   namespace.st_ino, getpid(),   found->modified};
  strcpy((char *)(record + 1), path);
  if ((search->id = found->id = append_record(record)) && known_count < MOST_KNOWN)
    known[known_count++] = *found;
  if (strstr(path, "/libpython3"))
    __atomic_store_n(&has_met_python, true, __ATOMIC_RELAXED);
  return true;
}

uint32_t mapping_at(uintptr_t address) {
  for (const struct mapping *each = known; each < known + known_count; each++)
    if (each->start <= address && address < each->end)
      return each->id;
  struct search search = {address, 0};
  for_each_mapping(describe_if_wanted, &search);
  return search.id;
}

static bool confirm(struct mapping *found, const char *path, void *unused) {
  (void)unused;
  for (struct mapping *each = known; each < known + known_count; each++)
    if (each->inode == found->inode && each->start - each->offset == found->start - found->offset) {
      uint64_t modified = time_of(path, found->inode);
      each->is_still_there = !modified || modified == each->modified;
    }
  return false;
}

bool forget_unmapped(void) {
  size_t before = known_count;
  for (size_t i = 0; i < before; i++)
    known[i].is_still_there = false;
  if (before)
    for_each_mapping(confirm, NULL);
  for (size_t i = known_count = 0; i < before; i++)
    if (known[i].is_still_there)
      known[known_count++] = known[i];
  return known_count < before;
}
