/* Turns Arrow rows into Perfetto's TrackEvent packets. It knows no table: perfetto.py names the columns. */
#pragma once

#include "arrow.h"
#include "hash.h"

enum layout { LAYOUT_NESTED, LAYOUT_FLAT, LAYOUT_COUNTER }; /* as Layout in thapi_py/base/extensions.py */

/* A counter has only three columns, and its value is the third. A slice's arguments may begin with a list of its
 * messages, and the time at which the last that it receives was sent. */
enum { COLUMN_TRACK, COLUMN_START, COLUMN_DURATION, COLUMN_NAME, COLUMN_FLOW, COLUMN_FLOWS, FIRST_ARGUMENT };
enum { COLUMN_VALUE = COLUMN_DURATION, MOST_COLUMNS = 64 };

struct buffer {
  uint8_t *bytes;
  size_t size, capacity;
};

struct sequence {
  uint32_t id, lane_count;
  struct map tracks;
  struct texts texts;
  struct map by_address; /* the long texts of the rows that are being added */
  uint64_t text_count;
  struct buffer packets;
  struct buffer new_lanes; /* pairs of uint64_t: the row that opened it, and its uuid */
  uint64_t rows;           /* since those two were emptied */
  bool out_of_memory;
};

/* Whether sequence_add can read such rows. */
bool columns_suit(const struct ArrowSchema *, enum layout);
void sequence_add(struct sequence *, const struct ArrowSchema *, const struct ArrowArray *, enum layout);
void sequence_free(struct sequence *);
