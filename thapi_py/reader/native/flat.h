/* Nearly all of LTTng's events are whole bytes of little-endian numbers and of arrays of those. Their programs are
 * turned into offsets here, which events.c follows in half the time. Any other event runs its program. */
#pragma once

#include "machine.h"

enum { MOST_PIECES = 16 };

/* A number at a fixed distance from the start of a piece. */
struct spot {
  uint64_t mask, sign; /* its bits, and the highest of them if it is signed */
  uint32_t piece, offset;
};

static inline uint64_t unsigned_at(uintptr_t piece, const struct spot *spot) {
  return simple_number_at(piece + spot->offset, 0) & spot->mask;
}

static inline uint64_t number_in(uintptr_t piece, const struct spot *spot) {
  return (unsigned_at(piece, spot) ^ spot->sign) - spot->sign;
}

/* Fields of a fixed size, and then an array. The last piece has none. */
struct flat_piece {
  uint64_t size, element_size; /* in bytes */
  struct spot length;          /* in this piece */
  uint64_t fixed_length;       /* one of the two is zero */
  uint32_t r;                  /* as for OP_ARRAY, or zero if nothing takes from it */
};

struct flat_event {
  struct spot pid, tid; /* in the first piece */
  size_t piece_count;
  struct flat_piece pieces[MOST_PIECES];
};

/* An id and the clock's low bits. Other ids than those from `first_id` to `first_id + more_ids` have another header. */
struct flat_header {
  struct spot id, clock;
  uint64_t size, first_id, more_ids; /* the size is zero if the header is not of this form */
};

struct take;

struct flat_header flatten_header(const struct instruction *);

/* Also sets the spot of each take of a number. Returns false if the event is not flat. */
bool flatten_event(const struct instruction *, struct flat_event *, struct take *takes, size_t take_count);
