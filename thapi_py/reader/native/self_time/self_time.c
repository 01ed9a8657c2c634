/* Computes self times from a stack of disjoint intervals for each thread. self_time.h has the interface. */
#include "self_time.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK = 1024 };

/* Disjoint intervals, the latest on top. */
struct stack {
  struct span *items;
  size_t count, capacity;
  int64_t below; /* where the file has the block under `items`; -1 for none */
};

struct block {
  int64_t below;
  struct span items[BLOCK];
};

static int spill(struct self_timer *self, struct stack *stack) {
  struct block block = {.below = stack->below};
  memcpy(block.items, stack->items, sizeof block.items);
  ssize_t written = pwrite(self->file, &block, sizeof block, self->file_size);
  if (written != sizeof block)
    return written < 0 ? errno : ENOSPC;
  stack->below = self->file_size;
  self->file_size += sizeof block;
  stack->count -= BLOCK;
  memmove(stack->items, stack->items + BLOCK, stack->count * sizeof *stack->items);
  return 0;
}

static int refill(const struct self_timer *self, struct stack *stack) {
  struct block block;
  ssize_t got = pread(self->file, &block, sizeof block, stack->below);
  if (got != sizeof block)
    return got < 0 ? errno : EIO;
  memcpy(stack->items, block.items, sizeof block.items);
  stack->count = BLOCK;
  stack->below = block.below;
  return 0;
}

static int make_room(struct self_timer *self, struct stack *stack) {
  if (stack->capacity == 2 * BLOCK)
    return spill(self, stack);
  size_t capacity = stack->capacity ? 2 * stack->capacity : 4;
  struct span *items = realloc(stack->items, capacity * sizeof *items);
  if (!items)
    return ENOMEM;
  stack->items = items;
  stack->capacity = capacity;
  return 0;
}

static struct stack *stack_of(struct self_timer *self, uint64_t thread) {
  struct stack *stack = map_get(&self->threads, thread);
  if (!stack) {
    if (!(stack = malloc(sizeof *stack)) || !map_add(&self->threads, thread, stack))
      return free(stack), NULL;
    *stack = (struct stack){.below = -1};
  }
  return stack;
}

static int push(struct self_timer *self, struct stack *stack, struct span span) {
  int error = stack->count == stack->capacity ? make_room(self, stack) : 0;
  if (!error)
    stack->items[stack->count++] = span;
  return error;
}

static int pop(const struct self_timer *self, struct stack *stack, struct span *span) {
  *span = stack->items[--stack->count];
  return !stack->count && stack->below >= 0 ? refill(self, stack) : 0;
}

int self_time_add(struct self_timer *self, uint64_t thread, int64_t start, int64_t end, int64_t *self_time) {
  struct stack *stack = stack_of(self, thread);
  if (!stack)
    return ENOMEM;
  if (stack->count && stack->items[stack->count - 1].end > end) {
    *self_time = end - start;
    return end < self->restored_until ? 0 : EDOM;
  }
  struct span joined = {start, end, length(start, end)}, inside;
  *self_time = end - start;
  while (stack->count && stack->items[stack->count - 1].end >= start) {
    int error = pop(self, stack, &inside);
    if (error)
      return error;
    uint64_t before = inside.start < start ? covered_before(&inside, start) : 0;
    *self_time -= inside.covered - before;
    joined.start = inside.start < start ? inside.start : start;
    joined.covered += before;
  }
  return push(self, stack, joined);
}

int self_time_restore(struct self_timer *self, const struct stored_span *stored) {
  struct stack *stack = stack_of(self, stored->owner);
  self->restored_until = stored->span.end > self->restored_until ? stored->span.end : self->restored_until;
  return !stack ? ENOMEM : stored->span.start < stored->span.end ? push(self, stack, stored->span) : 0;
}

int self_time_take(struct self_timer *self, uint64_t thread, int64_t now, const int64_t *open, size_t open_count,
                   struct span *taken) {
  struct stack *stack = map_get(&self->threads, thread);
  if (!stack || !stack->count)
    return ENOENT;
  int error = pop(self, stack, taken);
  while (open_count && open[open_count - 1] >= taken->end)
    open_count--;
  for (struct span older; !error && stack->count;) {
    const struct span *next = &stack->items[stack->count - 1];
    if (!may_join(next, taken, now) || (open_count && open[open_count - 1] > next->start))
      break;
    error = pop(self, stack, &older);
    *taken = joined_spans(&older, taken);
  }
  return error;
}

static void free_stack(void *stack) {
  free(((struct stack *)stack)->items);
  free(stack);
}

void self_time_free(struct self_timer *self) { map_free(&self->threads, free_stack); }
