/* Runs the programs that bytecode.py compiles from a trace's metadata. Positions count bits from the
 * start of the packet. The data may be anything: every read is inside a range that was checked first. */
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { REGISTERS = 1024 };

/* A load takes 8 bytes whatever the field's size, so that many must follow the data. */
enum { PADDING = 8 };

enum op {
  OP_END,
  OP_BLOCK,  /* align to a, and pass b bits, which the loads that follow pick from */
  OP_LOAD,   /* r = the number at bit a of the block */
  OP_CLOCK,  /* that number is the clock's low bits */
  OP_STRING, /* r, r+1 = its start and its length in bytes */
  OP_SET,    /* r = a */
  OP_ARRAY,  /* align to a, and pass as many elements of b bits as register c says; r, r+1 = start, count */
  OP_BRANCH, /* go to c if a <= r <= a + b */
  OP_JUMP,   /* go to c */
  OP_FAIL,
  OP_LOOP,   /* r = register a, and go to c if that is zero */
  OP_REPEAT, /* go back to c until r runs out */
};

/* A number's shape is its size in bits, and these. */
enum { SHAPE_SIZE = 0xff, SHAPE_SIGNED = 0x100, SHAPE_BIG_ENDIAN = 0x200 };

struct instruction {
  uint64_t op, r, shape, a, b, c;
};

struct machine {
  uintptr_t origin; /* where the packet's first byte would be: only a window of it may be in memory */
  uint64_t at, end, clock;
  uint64_t *registers;
};

enum verdict { DECODED, PAST_THE_END, INVALID };

static inline uint64_t number_at(uintptr_t origin, uint64_t bit, uint64_t shape) {
  uint64_t word, spare = 64 - (shape & SHAPE_SIZE);
  memcpy(&word, (const void *)(origin + bit / 8), sizeof word);
  word = shape & SHAPE_BIG_ENDIAN ? be64toh(word) << bit % 8 : le64toh(word) >> bit % 8 << spare;
  return shape & SHAPE_SIGNED ? (uint64_t)((int64_t)word >> spare) : word >> spare;
}

static inline uint64_t aligned(uint64_t at, uint64_t alignment) { return (at + alignment - 1) & -alignment; }

/* On any verdict but DECODED, the position and the clock are left as they were. */
static inline enum verdict run(struct machine *m, const struct instruction *program) {
  static const void *const code[] = {&&end,   &&block,  &&load, &&clock, &&string, &&set,
                                     &&array, &&branch, &&jump, &&fail,  &&loop,   &&repeat};
  const struct instruction *i = program;
  uint64_t *const r = m->registers, at = m->at, block = at, clock = m->clock;
  const uint64_t end = m->end;
  const uintptr_t origin = m->origin;
#define GO(to) goto *code[(i = (to))->op]
  GO(i);
block:
  block = aligned(at, i->a);
  if ((at = block + i->b) > end)
    return PAST_THE_END;
  GO(i + 1);
load:
  r[i->r] = number_at(origin, block + i->a, i->shape);
  GO(i + 1);
clock: {
  uint64_t low = number_at(origin, block + i->a, i->shape), mask = UINT64_MAX >> (64 - (i->shape & SHAPE_SIZE));
  clock = mask == UINT64_MAX ? low : clock + ((low - clock) & mask);
  GO(i + 1);
}
string: {
  at = aligned(at, 8);
  const char *start = (const char *)(origin + at / 8), *nul = at < end ? memchr(start, 0, (end - at) / 8) : NULL;
  if (!nul)
    return PAST_THE_END;
  r[i->r] = at;
  r[i->r + 1] = nul - start;
  at += 8 * (nul - start + 1);
  GO(i + 1);
}
set:
  r[i->r] = i->a;
  GO(i + 1);
array: {
  uint64_t count = r[i->c];
  r[i->r] = at = aligned(at, i->a);
  r[i->r + 1] = count;
  if (count >> 40 || (at += count * i->b) > end)
    return PAST_THE_END;
  GO(i + 1);
}
branch:
  GO(r[i->r] - i->a <= i->b ? program + i->c : i + 1);
jump:
  GO(program + i->c);
loop:
  r[i->r] = r[i->a];
  r[i->r + 1] = at;
  GO(r[i->r] ? i + 1 : program + i->c);
repeat:
  /* After an element that takes no room, all the rest would be the same. */
  if (!--r[i->r] || r[i->r + 1] == at)
    GO(i + 1);
  r[i->r + 1] = at;
  GO(program + i->c);
#undef GO
fail:
  return INVALID;
end:
  m->at = at;
  m->clock = clock;
  return DECODED;
}
