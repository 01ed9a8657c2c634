/* Implements the hash tables of hash.h. */
#include "hash.h"

#include <stdlib.h>
#include <string.h>

bool map_add(struct map *map, uint64_t key, void *value) {
  if (2 * map->count >= map->capacity) {
    struct map larger = {.capacity = map->capacity ? 2 * map->capacity : 64, .count = map->count};
    if (!(larger.slots = calloc(larger.capacity, sizeof *larger.slots)))
      return false;
    for (size_t i = 0; i < map->capacity; i++)
      if (map->slots[i].value)
        *map_slot_for(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
  }
  *map_slot_for(map, key) = (struct map_slot){key, value};
  map->count++;
  return true;
}

/* Later slots of the run move up, unless that would put one ahead of its home. */
void map_remove(struct map *map, struct map_slot *slot) {
  size_t mask = map->capacity - 1, hole = slot - map->slots;
  for (size_t at = (hole + 1) & mask; map->slots[at].value; at = (at + 1) & mask)
    if (((at - map_home(map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
      map->slots[hole] = map->slots[at];
      hole = at;
    }
  map->slots[hole].value = NULL;
  map->count--;
}

void map_free(struct map *map, void (*free_value)(void *)) {
  for (size_t i = 0; free_value && i < map->capacity; i++)
    if (map->slots[i].value)
      free_value(map->slots[i].value);
  free(map->slots);
  *map = (struct map){0};
}

const struct text *texts_add(struct texts *texts, const char *bytes, size_t length) {
  uint64_t hash = UINT64_C(0xcbf29ce484222325);
  for (size_t i = 0; i < length; i++)
    hash = (hash ^ (unsigned char)bytes[i]) * UINT64_C(0x100000001b3);
  /* Texts with equal hashes take the keys that follow. */
  struct text *text;
  for (; (text = map_get(&texts->by_hash, hash)); hash++)
    if (text->length == length && !memcmp(text->bytes, bytes, length))
      return text;

  if (texts->count == texts->capacity) {
    size_t capacity = 2 * texts->capacity + 64;
    struct text **by_id = realloc(texts->by_id, capacity * sizeof *by_id);
    if (!by_id)
      return NULL;
    texts->by_id = by_id;
    texts->capacity = capacity;
  }
  text = malloc(sizeof *text + length);
  if (!text || !map_add(&texts->by_hash, hash, text)) {
    free(text);
    return NULL;
  }
  text->id = texts->count;
  text->length = length;
  memcpy(text->bytes, bytes, length);
  return texts->by_id[texts->count++] = text;
}

void texts_free(struct texts *texts) {
  map_free(&texts->by_hash, free);
  free(texts->by_id);
}
