/* Writes numbers, strings, arrays and structs as text. formats.h has the interface. */
#define _GNU_SOURCE
#include "formats.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "machine.h"

#define PUT(out, literal) put(out, literal, sizeof literal - 1)

static const char LOWER[] = "0123456789abcdef", UPPER[] = "0123456789ABCDEF";

static bool grow(struct buffer *out, size_t length) {
  size_t capacity = 2 * (out->length + length) + 4096;
  char *bytes = out->out_of_memory ? NULL : realloc(out->bytes, capacity);
  if ((out->out_of_memory = !bytes))
    return false;
  out->bytes = bytes;
  out->capacity = capacity;
  return true;
}

void put(struct buffer *out, const char *bytes, size_t length) {
  if (out->length + length >= out->capacity && !grow(out, length))
    return;
  memcpy(out->bytes + out->length, bytes, length);
  out->length += length;
}

static void put_piece(struct buffer *out, struct piece piece) { put(out, piece.bytes, piece.length); }

static void put_digits(struct buffer *out, uint64_t value, unsigned base, int least) {
  char digits[20], *const end = digits + sizeof digits, *at = end;
  for (; value || least > 0; least--, value = base == 16 ? value >> 4 : value / 10)
    *--at = LOWER[base == 16 ? value & 15 : value % 10];
  put(out, at, end - at);
}

void put_time(struct buffer *out, struct second *last, int64_t nanoseconds) {
  int64_t fraction = nanoseconds % 1000000000;
  time_t seconds = nanoseconds / 1000000000 - (fraction < 0);
  if (seconds != last->number || !*last->text) {
    struct tm local = {0};
    localtime_r(&seconds, &local);
    strftime(last->text, sizeof last->text, "%H:%M:%S.", &local);
    last->number = seconds;
  }
  put(out, last->text, 9);
  put_digits(out, fraction < 0 ? fraction + 1000000000 : fraction, 10, 9);
}

/* ---- Numbers */

static uint64_t unsigned_bits(const struct format *format, uint64_t value) {
  return format->size && format->size < 8 ? value & ~(UINT64_MAX << 8 * format->size) : value;
}

static void put_decimal(struct buffer *out, const struct format *format, uint64_t value) {
  bool is_negative = format->is_signed && (int64_t)value < 0;
  if (is_negative)
    PUT(out, "-");
  put_digits(out, is_negative ? -value : value, 10, 1);
}

/* The fewest digits that give the same double back. */
static void put_real(struct buffer *out, const struct format *format, uint64_t bits) {
  double real;
  float single;
  memcpy(&real, &bits, sizeof real);
  memcpy(&single, &(uint32_t){bits}, sizeof single);
  real = format->size == 4 ? single : real;
  char text[32];
  for (int digits = 15; digits <= 17; digits++) {
    snprintf(text, sizeof text, "%.*g", digits, real);
    if (strtod(text, NULL) == real)
      break;
  }
  put(out, text, strlen(text));
  if (isfinite(real) && !strpbrk(text, ".e"))
    PUT(out, ".0");
}

static const struct item *item_for(const struct format *format, uint64_t value) {
  for (const struct item *item = format->items; item < format->items + format->item_count; item++)
    if (value - item->first <= item->last - item->first)
      return item;
  return NULL;
}

static void put_flags(struct buffer *out, const struct format *format, uint64_t value) {
  const struct item *whole = item_for(format, value);
  put_piece(out, format->open);
  if (whole) {
    put_piece(out, whole->text);
  } else {
    uint64_t left = value;
    for (const struct item *item = format->items; item < format->items + format->item_count; item++) {
      if (item->first & (item->first - 1) || !(item->first & left))
        continue;
      put_piece(out, item->text);
      if ((left &= ~item->first))
        PUT(out, ", ");
    }
    if (left) {
      PUT(out, "0x");
      put_digits(out, left, 16, 1);
    }
  }
  put_piece(out, format->close);
}

void put_number(struct buffer *out, const struct format *format, uint64_t value) {
  uint64_t bits = unsigned_bits(format, value);
  const struct item *item;
  switch (format->kind) {
  case KIND_POINTER:
  case KIND_HEX:
    PUT(out, "0x");
    put_digits(out, bits, 16, format->kind == KIND_POINTER ? 16 : 1);
    break;
  case KIND_REAL: put_real(out, format, bits); break;
  case KIND_VERSION:
    for (item = format->items; item < format->items + format->item_count; item++) {
      put_piece(out, item->text);
      put_digits(out, bits >> item->first & ~(UINT64_MAX << item->last), 10, 1);
    }
    break;
  case KIND_FLAGS: put_flags(out, format, bits); break;
  default:
    if ((item = item_for(format, bits)))
      put_piece(out, item->text);
    else
      put_decimal(out, format, value);
  }
}

/* ---- Texts */

/* The length of a UTF-8 character that a terminal only prints, or zero. */
static size_t printable_length(const uint8_t *bytes, size_t left) {
  size_t length = *bytes >= 0xf8 ? 0 : *bytes >= 0xf0 ? 4 : *bytes >= 0xe0 ? 3 : *bytes >= 0xc0 ? 2 : 0;
  if (!length || length > left)
    return 0;
  uint32_t code = *bytes & 0x7f >> length;
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xc0) != 0x80)
      return 0;
    code = code << 6 | (bytes[i] & 0x3f);
  }
  uint32_t least = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  bool is_valid = code >= least && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  bool breaks_or_reorders = code == 0x61c || code == 0x200e || code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
                            (code >= 0x2066 && code <= 0x2069);
  return is_valid && !breaks_or_reorders ? length : 0;
}

static void put_escaped(struct buffer *out, const uint8_t *bytes, size_t length, bool is_text) {
  static const char named[] = "\a\b\t\n\v\f\r\033\"\\", letters[] = "abtnvfre\"\\";
  const uint8_t *plain = bytes, *end = bytes + length;
  while (bytes < end) {
    bool is_ascii = *bytes >= ' ' && *bytes <= '~' && *bytes != '"' && *bytes != '\\';
    size_t run = is_ascii ? 1 : is_text ? printable_length(bytes, end - bytes) : 0;
    if (run) {
      bytes += run;
      continue;
    }
    put(out, (const char *)plain, bytes - plain);
    const char *name = memchr(named, *bytes, sizeof named - 1);
    if (name)
      put(out, (char[]){'\\', letters[name - named]}, 2);
    else
      put(out, (char[]){'\\', 'x', UPPER[*bytes >> 4], UPPER[*bytes & 15]}, 4);
    plain = ++bytes;
  }
  put(out, (const char *)plain, end - plain);
}

static void put_quoted(struct buffer *out, const uint8_t *bytes, size_t length, bool is_text) {
  PUT(out, "\"");
  put_escaped(out, bytes, length, is_text);
  PUT(out, "\"");
}

void put_name(struct buffer *out, const struct format *format, uint64_t id, const char *text) {
  put_number(out, &(struct format){.kind = KIND_POINTER}, id);
  if (text) {
    put_piece(out, format->open);
    put_quoted(out, (const uint8_t *)text, strlen(text), true);
  }
}

void put_literal(struct buffer *out, const struct format *format) {
  if (format->kind == KIND_CLOSE && out->length >= 2 && !memcmp(out->bytes + out->length - 2, ", ", 2))
    out->length -= 2;
  put_piece(out, format->open);
}

/* ---- Memory, as the traced program had it */

static uint64_t load(const struct format *format, const uint8_t *bytes) {
  uint64_t value = 0, spare = 64 - 8 * format->size;
  memcpy(&value, bytes, format->size);
  value = from_little_endian(value) << spare;
  return format->is_signed ? (uint64_t)((int64_t)value >> spare) : value >> spare;
}

static void put_struct(struct buffer *out, const struct format *format, const uint8_t *bytes) {
  PUT(out, "{ ");
  for (const struct item *item = format->items; item < format->items + format->item_count; item++) {
    put_piece(out, item->text);
    put_memory(out, item->format, bytes + item->first, item->last, 0);
  }
  PUT(out, " }");
}

static void put_list(struct buffer *out, const struct format *format, const uint8_t *bytes, size_t length) {
  put_piece(out, format->open);
  for (size_t at = 0, size = format->inner->size; at < length; at += size) {
    if (at)
      PUT(out, ", ");
    put_memory(out, format->inner, bytes + at, size, 0);
  }
  put_piece(out, format->close);
}

static bool fits(const struct format *format, size_t length) {
  if (format->kind <= KIND_FLAGS)
    return length == format->size && length && length <= 8;
  if (format->kind >= KIND_LIST && format->kind <= KIND_PROPERTIES)
    return format->inner->size && length % format->inner->size == 0;
  return !format->size || length == format->size;
}

void put_memory(struct buffer *out, const struct format *format, const uint8_t *bytes, size_t length, uint64_t key) {
  const struct item *item;
  if (format->kind == KIND_STRUCT && !length)
    return;
  switch (fits(format, length) ? format->kind : KIND_BYTES) {
  case KIND_TEXT: put_quoted(out, bytes, strnlen((const char *)bytes, length), true); break;
  case KIND_BARE_TEXT: put_escaped(out, bytes, strnlen((const char *)bytes, length), true); break;
  case KIND_BYTES: put_quoted(out, bytes, length, false); break;
  case KIND_UUID:
    for (size_t i = 0; i < length; i++) {
      if (i == 4 || i == 6 || i == 8 || i == 10)
        PUT(out, "-");
      put_digits(out, bytes[length - 1 - i], 16, 2);
    }
    break;
  case KIND_STRUCT: put_struct(out, format, bytes); break;
  case KIND_LIST:
  case KIND_PROPERTIES: put_list(out, format, bytes, length); break;
  case KIND_ANY_INTEGER:
    put_memory(out, &(struct format){.kind = KIND_DECIMAL, .size = length == 4 ? 4 : 8}, bytes, length, 0);
    break;
  case KIND_CHOICE:
    item = length ? item_for(format, key) : NULL;
    put_memory(out, item ? item->format : format->inner, bytes, length, 0);
    break;
  default: put_number(out, format, load(format, bytes));
  }
}

void put_elements(struct buffer *out, const struct format *format, uintptr_t origin, uint64_t start, uint64_t count,
                  uint64_t shape) {
  put_piece(out, format->open);
  for (uint64_t i = 0; i < count; i++) {
    uint64_t value = number_at(origin, start + i * (shape & SHAPE_SIZE), shape);
    const struct item *key = format->kind == KIND_PROPERTIES && i % 2 == 0 ? item_for(format, value) : NULL;
    if (i)
      PUT(out, ", ");
    if (key)
      put_piece(out, key->text);
    else
      put_number(out, format->inner, value);
  }
  put_piece(out, format->close);
}
