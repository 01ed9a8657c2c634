/* Computes self times from a stack of disjoint intervals for each thread. self_time.h has the interface. */
#include "self_time.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK = 1024 };

struct interval {
  int64_t start, end;
};

/* Disjoint intervals, the latest on top. */
struct stack {
  struct interval *items;
  size_t count, capacity;
  int64_t below; /* where the file has the block under `items`; -1 for none */
};

struct block {
  int64_t below;
  struct interval items[BLOCK];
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
  struct interval *items = realloc(stack->items, capacity * sizeof *items);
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

int self_time_add(struct self_timer *self, uint64_t thread, int64_t start, int64_t end, int64_t *self_time) {
  struct stack *stack = stack_of(self, thread);
  if (!stack)
    return ENOMEM;
  if (stack->count && stack->items[stack->count - 1].end > end)
    return EDOM;
  int error;
  struct interval joined = {start, end};
  *self_time = end - start;
  while (stack->count && stack->items[stack->count - 1].end >= start) {
    struct interval inside = stack->items[--stack->count];
    *self_time -= inside.end - (inside.start > start ? inside.start : start);
    joined.start = inside.start < start ? inside.start : start;
    if (!stack->count && stack->below >= 0 && (error = refill(self, stack)))
      return error;
  }
  if (stack->count == stack->capacity && (error = make_room(self, stack)))
    return error;
  stack->items[stack->count++] = joined;
  return 0;
}

static void free_stack(void *stack) {
  free(((struct stack *)stack)->items);
  free(stack);
}

void self_time_free(struct self_timer *self) { map_free(&self->threads, free_stack); }
