/* Writes values as text, in the formats that formats.py describes. It knows no API. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As Kind in thapi_py/base/extensions, which says what each does. Those up to KIND_FLAGS take a number. */
enum kind {
  KIND_DECIMAL,
  KIND_POINTER,
  KIND_HEX,
  KIND_REAL,
  KIND_VERSION,
  KIND_ENUM,
  KIND_NAME,
  KIND_FLAGS,
  KIND_LITERAL,
  KIND_CLOSE,
  KIND_TEXT,
  KIND_BARE_TEXT,
  KIND_BYTES,
  KIND_UUID,
  KIND_STRUCT,
  KIND_LIST,
  KIND_PROPERTIES,
  KIND_CHOICE,
  KIND_ANY_INTEGER,
};

struct piece {
  char *bytes;
  size_t length;
};

struct item {
  uint64_t first, last;
  struct piece text;
  const struct format *format;
};

struct format {
  enum kind kind;
  uint64_t size; /* in bytes; zero if any will do */
  bool is_signed;
  struct piece open, close;
  const struct format *inner;
  size_t item_count;
  struct item items[];
};

/* Zero-initialise. */
struct buffer {
  char *bytes;
  size_t length, capacity;
  bool out_of_memory;
};

/* The second that was last written, as text. Zero-initialise. */
struct second {
  int64_t number;
  char text[16];
};

void put(struct buffer *, const char *bytes, size_t length);
void put_time(struct buffer *, struct second *last, int64_t nanoseconds);
void put_literal(struct buffer *, const struct format *);
void put_number(struct buffer *, const struct format *, uint64_t value);

/* For a KIND_NAME. `text` is NULL if the trace has none for that id. */
void put_name(struct buffer *, const struct format *, uint64_t id, const char *text);

/* `key` selects among the items of a KIND_CHOICE. */
void put_memory(struct buffer *, const struct format *, const uint8_t *bytes, size_t length, uint64_t key);

/* An array of integers of any shape, at a bit position. */
void put_elements(struct buffer *, const struct format *, uintptr_t origin, uint64_t start, uint64_t count,
                  uint64_t shape);
