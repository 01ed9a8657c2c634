/* Two small hash tables: one from integers to pointers, and one that numbers strings. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zero-initialise. A slot is empty when its value is NULL. */
struct map {
  struct map_slot {
    uint64_t key;
    void *value;
  } *slots;
  size_t capacity, count;
};

static inline size_t map_home(uint64_t key) { return (key * UINT64_C(0x9e3779b97f4a7c15)) >> 32; }

static inline struct map_slot *map_slot_for(const struct map *map, uint64_t key) {
  for (size_t at = map_home(key);; at++) {
    struct map_slot *slot = &map->slots[at & (map->capacity - 1)];
    if (!slot->value || slot->key == key)
      return slot;
  }
}

static inline void *map_get(const struct map *map, uint64_t key) {
  return map->capacity ? map_slot_for(map, key)->value : NULL;
}

/* The key must be new. False when out of memory. */
bool map_add(struct map *, uint64_t key, void *value);
void map_remove(struct map *, struct map_slot *);
void map_free(struct map *, void (*free_value)(void *)); /* which may be NULL */

struct text {
  uint64_t id;
  size_t length;
  char bytes[];
};

/* Zero-initialise. Ids count from zero in order of first appearance. */
struct texts {
  struct map by_hash;
  struct text **by_id;
  size_t count, capacity;
};

/* NULL when out of memory. */
const struct text *texts_add(struct texts *, const char *bytes, size_t length);
void texts_free(struct texts *);
