/* The handle map and the allocation table, both on libc's balanced trees. */
#include <search.h>

#include "runtime.h"

/* A map entry is a range of length one, so one comparison serves both: overlapping is equal. */
struct range {
  uintptr_t first, last;
  void *value;
  const void *owner;
  struct range *previous, *next; /* in a ring of its owner's blocks in this table, and of the owner's entry */
};

/* Under the lock. For each table, a tree with an entry for each owner of its blocks. An entry's value is that root. */
static void *owners_by_table;

static int compare(const void *left, const void *right) {
  const struct range *a = left, *b = right;
  return a->last < b->first ? -1 : a->first > b->last;
}

static struct range *find(void *const *root, uintptr_t first, uintptr_t last) {
  struct range **node = tfind(&(struct range){.first = first, .last = last}, root, compare);
  return node ? *node : NULL;
}

static void drop(void **root, struct range *range) {
  struct range *previous = range->previous, *next = range->next;
  tdelete(range, root, compare);
  free(range);
  if (!previous)
    return;
  previous->next = next;
  next->previous = previous;
  if (previous == next) { /* only the owner's entry is left */
    tdelete(next, next->value, compare);
    free(next);
  }
}

static void drop_overlapping(void **root, uintptr_t first, uintptr_t last) {
  for (struct range *range; (range = find(root, first, last));)
    drop(root, range);
}

/* NULL without memory. */
static struct range *replace(void **root, uintptr_t first, uintptr_t last, void *value, const void *owner) {
  drop_overlapping(root, first, last);
  struct range *range = malloc(sizeof *range);
  if (!range)
    return NULL;
  *range = (struct range){.first = first, .last = last, .value = value, .owner = owner};
  if (tsearch(range, root, compare))
    return range;
  free(range);
  return NULL;
}

void *thapi_map_get(const struct thapi_map *map, uintptr_t key) {
  struct range *entry = find(&map->root, key, key);
  return entry ? entry->value : NULL;
}

bool thapi_map_put(struct thapi_map *map, uintptr_t key, void *value) {
  return replace(&map->root, key, key, value, NULL);
}

void thapi_map_remove(struct thapi_map *map, uintptr_t key) { drop_overlapping(&map->root, key, key); }

void thapi_map_clear(struct thapi_map *map) {
  tdestroy(map->root, free);
  map->root = NULL;
}

static struct range *entry_for(void **root, const void *key, void *value) {
  struct range *entry = find(root, (uintptr_t)key, (uintptr_t)key);
  return entry ? entry : replace(root, (uintptr_t)key, (uintptr_t)key, value, NULL);
}

static bool join_owner(struct thapi_allocations *table, struct range *block) {
  struct range *owners = entry_for(&owners_by_table, table, NULL);
  struct range *entry = owners ? entry_for(&owners->value, block->owner, &owners->value) : NULL;
  if (!entry)
    return false;
  block->previous = entry;
  block->next = entry->next ? entry->next : entry;
  entry->next = block->next->previous = block;
  return true;
}

/* Whatever the new block overlaps was freed in some way that we did not see. */
void thapi_allocated_by(struct thapi_allocations *table, const void *start, size_t size, enum thapi_memory kind,
                        const void *owner) {
  if (!start || !size)
    return;
  thapi_lock();
  struct range *block =
      replace(&table->root, (uintptr_t)start, (uintptr_t)start + size - 1, (void *)(uintptr_t)kind, owner);
  if (block && owner && !join_owner(table, block))
    drop(&table->root, block);
  thapi_unlock();
}

void thapi_allocated(struct thapi_allocations *table, const void *start, size_t size, enum thapi_memory kind) {
  thapi_allocated_by(table, start, size, kind, NULL);
}

void thapi_freed_with(struct thapi_allocations *table, const void *owner) {
  thapi_lock();
  const struct range *owners = find(&owners_by_table, (uintptr_t)table, (uintptr_t)table);
  for (const struct range *entry; owners && (entry = find(&owners->value, (uintptr_t)owner, (uintptr_t)owner));)
    drop(&table->root, entry->next);
  thapi_unlock();
}

void thapi_freed(struct thapi_allocations *table, const void *start) {
  thapi_lock();
  drop_overlapping(&table->root, (uintptr_t)start, (uintptr_t)start);
  thapi_unlock();
}

static struct thapi_block block_at(struct thapi_allocations *table, const void *address) {
  const struct range *range = find(&table->root, (uintptr_t)address, (uintptr_t)address);
  return range ? (struct thapi_block){(void *)range->first, range->last - range->first + 1, (uintptr_t)range->value,
                                      range->owner}
               : (struct thapi_block){0};
}

struct thapi_block thapi_take_block(struct thapi_allocations *table, const void *start) {
  thapi_lock();
  struct thapi_block block = block_at(table, start);
  drop_overlapping(&table->root, (uintptr_t)start, (uintptr_t)start);
  thapi_unlock();
  return block;
}

struct thapi_block thapi_block_at(struct thapi_allocations *table, const void *address) {
  thapi_lock();
  struct thapi_block block = block_at(table, address);
  thapi_unlock();
  return block;
}

enum thapi_memory thapi_memory_at(struct thapi_allocations *table, const void *address) {
  struct thapi_block block = thapi_block_at(table, address);
  return block.size ? block.kind : THAPI_MEMORY_PAGEABLE;
}
