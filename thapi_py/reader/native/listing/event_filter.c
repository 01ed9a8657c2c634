/* Follows regions and commands through a trace, to apply --region and --backends to the listing. */
#include "event_filter.h"

#include <stdlib.h>

static bool has(const struct map *set, uint64_t key) { return map_get(set, key); }

static void mark(struct event_filter *self, struct map *set, uint64_t key, bool is_member) {
  if (has(set, key) == is_member)
    return;
  if (is_member)
    self->out_of_memory |= !map_add(set, key, self);
  else
    map_remove(set, map_slot_for(set, key));
}

static bool take(struct event_filter *self, struct map *set, uint64_t key) {
  bool was_member = has(set, key);
  mark(self, set, key, false);
  return was_member;
}

static void learn_name(struct event_filter *self, uint64_t id, const char *text, size_t room) {
  if (self->region && strnlen(text, room) == self->region_length && !memcmp(text, self->region, self->region_length))
    mark(self, &self->names, id, true);
  if (has(&self->texts, id))
    return;
  char *copy = strndup(text, room);
  if (!copy || !map_add(&self->texts, id, copy)) {
    free(copy);
    self->out_of_memory = true;
  }
}

static bool is_shown(const struct event_filter *self, const struct instruction *note, uint64_t backend) {
  return note->b == REGISTERS || backend > 63 || !(self->hidden_backends >> backend & 1);
}

bool passes(struct event_filter *self, const struct instruction *note, const struct machine *m, uint32_t pid,
            uint32_t tid) {
  bool is_chosen = note->shape;
  const uint64_t *r = m->registers, a = r[note->a], b = r[note->b], c = r[note->c];
  if (note->r == IS_NAME && note->b != REGISTERS)
    learn_name(self, a, (const char *)(m->origin + b / 8), r[note->b + 1]);
  if (!self->region && !self->hidden_backends)
    return is_chosen;

  uint64_t thread = (uint64_t)pid << 32 | tid, id = a ^ pid * UINT64_C(0x9e3779b97f4a7c15);
  bool is_inside = !self->region || has(&self->threads_inside, thread);
  switch (note->r) {
  case IS_CALL: mark(self, &self->threads_in_hidden_call, thread, !is_chosen); break;
  case IS_OF_CALL: is_chosen = !has(&self->threads_in_hidden_call, thread); break;
  case IS_PATH:
    if (has(&self->paths, b) || has(&self->names, c))
      mark(self, &self->paths, a, true);
    break;
  case IS_IN_REGION:
    if (self->region)
      mark(self, &self->threads_inside, thread, is_inside = has(&self->paths, a));
    break;
  case IS_OPENING:
    is_chosen &= is_shown(self, note, b);
    is_inside |= note->c != REGISTERS && has(&self->names, c);
    if (a && !take(self, &self->early_ids, id))
      mark(self, is_chosen && is_inside ? &self->listed_ids : &self->unlisted_ids, id, true);
    break;
  case IS_CLOSING:
    if (take(self, &self->listed_ids, id))
      return is_chosen;
    if (take(self, &self->unlisted_ids, id))
      return false;
    /* A command that is over at once has its timing written first, by the call that issues it. */
    mark(self, &self->early_ids, id, true);
    is_chosen &= !has(&self->threads_in_hidden_call, thread);
    break;
  case IS_PART: /* the thread that wrote it says nothing of its region */
    return is_chosen && is_shown(self, note, b) && (!self->region || (a && has(&self->listed_ids, id)));
  }
  return is_chosen && is_inside;
}

static void keep(void *member) { (void)member; }

void free_event_filter(struct event_filter *self) {
  struct map *sets[] = {&self->names,      &self->paths,        &self->threads_inside, &self->threads_in_hidden_call,
                        &self->listed_ids, &self->unlisted_ids, &self->early_ids};
  for (size_t i = 0; i < sizeof sets / sizeof *sets; i++)
    map_free(sets[i], keep);
  map_free(&self->texts, free);
}
