/* Runs the programs that bytecode.py compiles from a trace's metadata. Positions count bits from the
 * start of the packet. The data may be anything: every read is inside a range that was checked first. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* <endian.h> is not on every system that replays. */
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define from_little_endian(word) (word)
#define from_big_endian(word) __builtin_bswap64(word)
#else
#define from_little_endian(word) __builtin_bswap64(word)
#define from_big_endian(word) (word)
#endif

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
  /* These come straight after their BLOCK, in this order, and run without a dispatch. The field is at
   * byte a, and has 64 - b bits. */
  OP_LOAD_SIMPLE,
  OP_LOAD_SIMPLE_SIGNED,
  OP_CLOCK_SIMPLE, /* one at most */
  /* Only the listing has these. */
  OP_SHOW, /* write r in format a; if b, the array at r, r+1: as bytes, or with a shape as numbers; c has a key */
  OP_NOTE, /* comes first, for event_filter.c: r is the event's role, and shape whether its backend is listed */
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
  struct printer *printer; /* NULL unless a line is being written */
};

void show(const struct machine *, const struct instruction *);

enum verdict { DECODED, PAST_THE_END, INVALID };

static inline uint64_t number_at(uintptr_t origin, uint64_t bit, uint64_t shape) {
  uint64_t word, spare = 64 - (shape & SHAPE_SIZE);
  memcpy(&word, (const void *)(origin + bit / 8), sizeof word);
  word = shape & SHAPE_BIG_ENDIAN ? from_big_endian(word) << bit % 8 : from_little_endian(word) >> bit % 8 << spare;
#ifdef LISTING /* which cannot leave such a trace to babeltrace2 */
  if (bit % 8 > spare) {
    uint64_t ninth = *(const uint8_t *)(origin + bit / 8 + 8);
    word |= shape & SHAPE_BIG_ENDIAN ? ninth >> (8 - bit % 8) : ninth << (64 - bit % 8) << spare;
  }
#endif
  return shape & SHAPE_SIGNED ? (uint64_t)((int64_t)word >> spare) : word >> spare;
}

static inline uint64_t aligned(uint64_t at, uint64_t alignment) { return (at + alignment - 1) & -alignment; }

/* A field that starts on a byte and is little-endian, as nearly all are. */
static inline uint64_t simple_number_at(uintptr_t address, uint64_t spare_bits) {
  uint64_t word;
  memcpy(&word, (const void *)address, sizeof word);
  return from_little_endian(word) << spare_bits;
}

static inline void update_clock(struct machine *m, uint64_t low, uint64_t mask) { m->clock += (low - m->clock) & mask; }

/* On any verdict but DECODED, the position and the clock are left anywhere. */
static inline __attribute__((always_inline)) enum verdict run(struct machine *m, const struct instruction *program) {
  uint64_t *const r = m->registers, block = m->at;
  for (const struct instruction *i = program;;) {
    const struct instruction *const self = i++;
    switch (self->op) {
    case OP_END: return DECODED;
    case OP_BLOCK:
      block = aligned(m->at, self->a);
      if ((m->at = block + self->b) > m->end)
        return PAST_THE_END;
      for (; i->op == OP_LOAD_SIMPLE; i++)
        r[i->r] = simple_number_at(m->origin + block / 8 + i->a, i->b) >> i->b;
      for (; i->op == OP_LOAD_SIMPLE_SIGNED; i++)
        r[i->r] = (int64_t)simple_number_at(m->origin + block / 8 + i->a, i->b) >> i->b;
      if (i->op == OP_CLOCK_SIMPLE) {
        update_clock(m, simple_number_at(m->origin + block / 8 + i->a, 0), UINT64_MAX >> i->b);
        i++;
      }
      if (i->op == OP_END)
        return DECODED;
      if (i->op == OP_BRANCH && r[i->r] - i->a <= i->b)
        i = program + i->c;
      break;
    case OP_LOAD: r[self->r] = number_at(m->origin, block + self->a, self->shape); break;
    case OP_CLOCK:
      update_clock(m, number_at(m->origin, block + self->a, self->shape),
                   UINT64_MAX >> (64 - (self->shape & SHAPE_SIZE)));
      break;
    case OP_STRING: {
      uint64_t at = aligned(m->at, 8);
      const char *start = (const char *)(m->origin + at / 8);
      const char *nul = at < m->end ? memchr(start, 0, (m->end - at) / 8) : NULL;
      if (!nul)
        return PAST_THE_END;
      r[self->r] = at;
      r[self->r + 1] = nul - start;
      m->at = at + 8 * (nul - start + 1);
      break;
    }
    case OP_SET: r[self->r] = self->a; break;
    case OP_ARRAY: {
      uint64_t count = r[self->c];
      r[self->r] = m->at = aligned(m->at, self->a);
      r[self->r + 1] = count;
      if (count >> 40 || (m->at += count * self->b) > m->end)
        return PAST_THE_END;
      break;
    }
    case OP_BRANCH:
      if (r[self->r] - self->a <= self->b)
        i = program + self->c;
      break;
    case OP_JUMP: i = program + self->c; break;
    case OP_LOOP:
      if (!(r[self->r] = r[self->a]))
        i = program + self->c;
      r[self->r + 1] = m->at; /* last, since a fixed length is in this register */
      break;
    case OP_REPEAT:
      /* After an element that takes no room, all the rest would be the same. */
      if (--r[self->r] && r[self->r + 1] != m->at)
        i = program + self->c;
      r[self->r + 1] = m->at;
      break;
#ifdef LISTING
    case OP_SHOW:
      if (m->printer)
        show(m, self);
      break;
    case OP_NOTE: break;
#endif
    default: return INVALID;
    }
  }
}
