/* Turns simple programs into offsets. flat.h has the interface. */
#include "direct.h"

enum { LARGEST_PIECE = 1 << 24 };

static bool is_whole_bytes(const struct instruction *i) { return i->a <= 8 && i->b % 8 == 0 && i->b < LARGEST_PIECE; }

static bool is_simple_load(const struct instruction *i) {
  return i->op == OP_LOAD_SIMPLE || i->op == OP_LOAD_SIMPLE_SIGNED;
}

static struct spot spot_of(const struct instruction *load, size_t piece, uint64_t block) {
  uint64_t mask = UINT64_MAX >> load->b;
  return (struct spot){mask, load->op == OP_LOAD_SIMPLE_SIGNED ? mask ^ mask >> 1 : 0, piece, block + load->a};
}

struct flat_header flatten_header(const struct instruction *program) {
  const struct instruction *i = program;
  if (i[0].op != OP_BLOCK || !is_whole_bytes(i) || i[1].op != OP_LOAD_SIMPLE || i[1].r != R_ID ||
      i[2].op != OP_BRANCH || i[2].r != R_ID)
    return (struct flat_header){0};
  const struct instruction *rest = program + i[2].c;
  if (rest[0].op != OP_BLOCK || !is_whole_bytes(rest) || rest[1].op != OP_CLOCK_SIMPLE || rest[2].op != OP_END)
    return (struct flat_header){0};
  return (struct flat_header){spot_of(&i[1], 0, 0), spot_of(&rest[1], 0, i->b / 8), (i->b + rest->b) / 8, i[2].a,
                              i[2].b};
}

static bool is_taken(uint64_t r, const struct take *takes, size_t take_count) {
  for (size_t i = 0; i < take_count; i++)
    if (takes[i].how != TAKE_NOTHING && takes[i].r == r)
      return true;
  return false;
}

bool flatten_event(const struct instruction *i, struct flat_event *flat, struct take *takes, size_t take_count) {
  struct spot spots[REGISTERS] = {0}; /* by register. Without a mask, it reads as zero */
  size_t last = 0;
  *flat = (struct flat_event){0};
  while (i->op != OP_END) {
    if (i->op == OP_SHOW || i->op == OP_NOTE) {
      i++;
      continue;
    }
    struct flat_piece *piece = &flat->pieces[last];
    const struct instruction *const set = i->op == OP_SET ? i++ : NULL, *const self = i++;
    if (!is_whole_bytes(self) || piece->size >= LARGEST_PIECE)
      return false;
    if (self->op == OP_BLOCK && !set) {
      for (; is_simple_load(i); i++)
        spots[i->r] = spot_of(i, last, piece->size);
      piece->size += self->b / 8;
      continue;
    }
    if (self->op != OP_ARRAY || last + 1 == MOST_PIECES)
      return false;
    const struct spot *length = &spots[self->c];
    if (set ? set->r != self->c || set->a >= LARGEST_PIECE : !length->mask || length->sign || length->piece != last)
      return false;
    uint32_t r = is_taken(self->r, takes, take_count) ? self->r : 0;
    if (set && !r)
      piece->size += set->a * (self->b / 8);
    else
      flat->pieces[last++] =
          (struct flat_piece){piece->size, self->b / 8, set ? (struct spot){0} : *length, set ? set->a : 0, r};
  }
  flat->piece_count = last + 1;
  flat->pid = spots[R_PID], flat->tid = spots[R_TID];
  for (struct take *take = takes; take < takes + take_count; take++)
    if (take->how == TAKE_FLOAT || (take->how == TAKE_NUMBER && !(take->spot = spots[take->r]).mask))
      return false;
  return !flat->pid.piece && !flat->tid.piece;
}
