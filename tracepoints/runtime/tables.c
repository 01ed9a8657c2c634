/* The handle map and the allocation table, both on libc's balanced trees. */
#include <search.h>

#include "runtime.h"

/* A map entry is a range of length one, so one comparison serves both: overlapping is equal. */
struct range {
  uintptr_t first, last;
  void *value;
  const void *owner;
};

static int compare(const void *left, const void *right) {
  const struct range *a = left, *b = right;
  return a->last < b->first ? -1 : a->first > b->last;
}

static struct range *find(void *const *root, uintptr_t first, uintptr_t last) {
  struct range **node = tfind(&(struct range){.first = first, .last = last}, root, compare);
  return node ? *node : NULL;
}

static void drop_overlapping(void **root, uintptr_t first, uintptr_t last) {
  for (struct range *range; (range = find(root, first, last));) {
    tdelete(range, root, compare);
    free(range);
  }
}

static bool replace(void **root, uintptr_t first, uintptr_t last, void *value, const void *owner) {
  drop_overlapping(root, first, last);
  struct range *range = malloc(sizeof *range);
  if (!range)
    return false;
  *range = (struct range){first, last, value, owner};
  if (tsearch(range, root, compare))
    return true;
  free(range);
  return false;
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

/* Whatever the new block overlaps was freed in some way that we did not see. */
void thapi_allocated_by(struct thapi_allocations *table, const void *start, size_t size, enum thapi_memory kind,
                        const void *owner) {
  if (!start || !size)
    return;
  thapi_lock();
  replace(&table->root, (uintptr_t)start, (uintptr_t)start + size - 1, (void *)(uintptr_t)kind, owner);
  thapi_unlock();
}

void thapi_allocated(struct thapi_allocations *table, const void *start, size_t size, enum thapi_memory kind) {
  thapi_allocated_by(table, start, size, kind, NULL);
}

/* A tree cannot change during a walk, so the walk only chains the blocks, through their values. */
static struct {
  const void *owner;
  struct range *chain;
} search;

static void chain_if_owned(const void *node, VISIT visit, int depth) {
  (void)depth;
  struct range *range = *(struct range *const *)node;
  if ((visit == leaf || visit == postorder) && range->owner == search.owner) {
    range->value = search.chain;
    search.chain = range;
  }
}

void thapi_freed_with(struct thapi_allocations *table, const void *owner) {
  thapi_lock();
  search.owner = owner;
  twalk(table->root, chain_if_owned);
  for (struct range *range; (range = search.chain);) {
    search.chain = range->value;
    drop_overlapping(&table->root, range->first, range->last);
  }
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
