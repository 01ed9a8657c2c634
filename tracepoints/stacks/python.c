/* CPython's own functions for frames allocate, and need the GIL, which a thread in a GPU call has released. So this
 * follows its structs. Only the thread itself changes its frames, and they keep their code objects alive. */
#include "python.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "preload.h"
#include "peek.h"

enum { NONE = 0xffff, MOST_FRAMES = 1024, LONGEST_TEXT = 2048, STATE_SIZE = 80, CODE_SIZE = 144 };
enum { OBJECT_TYPE = 8, OBJECT_LENGTH = 16, BYTES_DATA = 32, TEXT_STATE = 32, FIRST_SHIM_OWNER = 3 };
enum { AFTER_INSTRUCTION = 20 }; /* bytes, which hold the last field that is read of a frame */

/* Offsets in 64-bit builds that have a GIL. tests/tracepoints/stacks/test_cpu_samples.py can run each. */
static const struct layout {
  uint16_t minor;
  uint16_t thread_frame, c_frame_frame;
  uint16_t previous, code, instruction, is_entry, owner; /* of a frame */
  uint16_t name, file, lines, bytecode;                  /* of a code object */
  uint16_t ascii_data, other_data;                       /* of a string */
} layouts[] = {
    {6, 24, NONE, 24, 32, 120, NONE, NONE, 104, 96, 112, NONE, 48, 72},
    {7, 24, NONE, 24, 32, 104, NONE, NONE, 104, 96, 112, NONE, 48, 72},
    {8, 24, NONE, 24, 32, 104, NONE, NONE, 112, 104, 120, NONE, 48, 72},
    {9, 24, NONE, 24, 32, 104, NONE, NONE, 112, 104, 120, NONE, 48, 72},
    {10, 24, NONE, 24, 32, 96, NONE, NONE, 112, 104, 120, NONE, 48, 72},
    {11, 56, 8, 48, 32, 56, 68, NONE, 128, 112, 136, 184, 48, 72},
    {12, 56, 0, 8, 0, 56, NONE, 70, 128, 112, 136, 192, 40, 56},
    {13, 72, NONE, 8, 0, 56, NONE, 70, 128, 112, 136, 200, 40, 56},
    {14, 72, NONE, 8, 0, 56, NONE, 74, 128, 112, 136, 208, 40, 56},
};

static const struct layout *layout; /* atomic, and stored last */
static const char *(*this_thread_state)(void);
static int (*line_at)(const void *code, int byte);
static const void *code_type, *text_type, *bytes_type;

bool find_python(void) {
  static bool has_found;
  if (__atomic_load_n(&has_found, __ATOMIC_RELAXED))
    return __atomic_load_n(&layout, __ATOMIC_ACQUIRE);
  const char *(*get_version)(void) = (const char *(*)(void))thapi_find_global("Py_GetVersion");
  if (!get_version || __atomic_exchange_n(&has_found, true, __ATOMIC_RELAXED))
    return false;
  this_thread_state = (const char *(*)(void))thapi_find_global("PyGILState_GetThisThreadState");
  line_at = (int (*)(const void *, int))thapi_find_global("PyCode_Addr2Line");
  code_type = thapi_find_global("PyCode_Type");
  text_type = thapi_find_global("PyUnicode_Type");
  bytes_type = thapi_find_global("PyBytes_Type");
  const char *version = get_version();
  bool has_gil = !strstr(version, "free-threading");
  unsigned minor = 0;
  sscanf(version, "3.%u", &minor);
  for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
    if (layouts[i].minor == minor && has_gil && this_thread_state && line_at && code_type && text_type && bytes_type) {
      __atomic_store_n(&layout, &layouts[i], __ATOMIC_RELEASE);
      return true;
    }
  thapi_warn(STACKS_WARNING "the frames of Python %.*s%s are missing; iprof reads those of 3.6 to 3.14 with a GIL",
             (int)strcspn(version, " "), version, has_gil ? "" : " (free-threaded)");
  return false;
}

bool is_python_thread(void) { return __atomic_load_n(&layout, __ATOMIC_ACQUIRE) && this_thread_state(); }

struct walk {
  char *at, *end;
  bool checks;
  uintptr_t readable[32]; /* numbers of pages */
};

static bool can_read(struct walk *walk, const char *start, size_t size) {
  if (!start || (uintptr_t)start > UINTPTR_MAX - size)
    return false;
  uintptr_t last = ((uintptr_t)start + size - 1) / SMALLEST_PAGE;
  for (uintptr_t page = (uintptr_t)start / SMALLEST_PAGE; walk->checks && page <= last; page++) {
    uintptr_t *known = &walk->readable[page % (sizeof walk->readable / sizeof *walk->readable)];
    if (!page || (*known != page && !is_page_readable(page * SMALLEST_PAGE)))
      return false;
    *known = page;
  }
  return true;
}

#define READ(type, object, offset)                               \
  ({                                                             \
    type value;                                                  \
    __builtin_memcpy(&value, (object) + (offset), sizeof value); \
    value;                                                       \
  })

static const char *pointer_at(const char *object, size_t offset) { return READ(const char *, object, offset); }

static bool is_a(struct walk *walk, const char *object, const void *type, size_t size) {
  return can_read(walk, object, size) && pointer_at(object, OBJECT_TYPE) == type;
}

static bool copy_text(struct walk *walk, const char *text, uint16_t *size, uint8_t *width) {
  if (!is_a(walk, text, text_type, layout->ascii_data))
    return false;
  uint8_t state = READ(uint8_t, text, TEXT_STATE);
  bool is_compact = state & 0x20, is_ascii = state & 0x40;
  size_t length = READ(size_t, text, OBJECT_LENGTH);
  const char *data = text + (is_ascii ? layout->ascii_data : layout->other_data);
  *width = state >> 2 & 7;
  if (!is_compact || (*width != 1 && *width != 2 && *width != 4))
    return false;
  *size = length < LONGEST_TEXT / *width ? length * *width : LONGEST_TEXT;
  if (*size > walk->end - walk->at || (*size && !can_read(walk, data, *size)))
    return false;
  copy_unchecked(walk->at, data, *size);
  walk->at += *size;
  return true;
}

/* False if the frame or its code is not whole. */
static bool find_line(struct walk *walk, const char *frame, const char *code, int32_t *line) {
  const char *lines = pointer_at(code, layout->lines);
  if (!is_a(walk, lines, bytes_type, BYTES_DATA) ||
      !can_read(walk, lines, BYTES_DATA + READ(uint32_t, lines, OBJECT_LENGTH)))
    return false;
  intptr_t byte;
  if (layout->bytecode == NONE) {
    byte = READ(int32_t, frame, layout->instruction) * (layout->minor == 10 ? 2 : 1);
  } else {
    byte = (uintptr_t)pointer_at(frame, layout->instruction) - (uintptr_t)code - layout->bytecode;
    if (byte < -2 || byte / 2 >= READ(intptr_t, code, OBJECT_LENGTH))
      return false;
  }
  *line = line_at(code, byte);
  return true;
}

static bool add_frame(struct walk *walk, const char *frame) {
  /* From 3.14 the low bits are a tag. */
  const char *code = (const char *)((uintptr_t)pointer_at(frame, layout->code) & ~(uintptr_t)7);
  struct python_frame added = {.is_entry = layout->is_entry != NONE ? !!READ(uint8_t, frame, layout->is_entry)
                                                                    : layout->owner == NONE};
  char *start = walk->at;
  if (walk->end - start < (ptrdiff_t)sizeof added)
    return false;
  walk->at += sizeof added;
  if (is_a(walk, code, code_type, CODE_SIZE) && find_line(walk, frame, code, &added.line) &&
      copy_text(walk, pointer_at(code, layout->name), &added.name_size, &added.name_width) &&
      copy_text(walk, pointer_at(code, layout->file), &added.file_size, &added.file_width)) {
    __builtin_memcpy(start, &added, sizeof added);
    return true;
  }
  walk->at = start;
  return false;
}

size_t read_python_frames(char *buffer, bool in_handler) {
  struct walk walk = {.at = buffer, .end = buffer + PYTHON_FRAMES_SIZE, .checks = in_handler};
  if (!is_python_thread())
    return 0;
  const char *state = this_thread_state();
  const char *frame = can_read(&walk, state, STATE_SIZE) ? pointer_at(state, layout->thread_frame) : NULL;
  if (frame && layout->c_frame_frame != NONE)
    frame = can_read(&walk, frame, 2 * sizeof frame) ? pointer_at(frame, layout->c_frame_frame) : NULL;
  char *latest = NULL;
  for (int count = 0; count < MOST_FRAMES && can_read(&walk, frame, layout->instruction + AFTER_INSTRUCTION); count++) {
    char *next = walk.at;
    if (layout->owner != NONE && READ(uint8_t, frame, layout->owner) >= FIRST_SHIM_OWNER) {
      if (latest)
        latest[offsetof(struct python_frame, is_entry)] = true;
    } else if (add_frame(&walk, frame)) {
      latest = next;
    } else if (latest) { /* the innermost alone may be half made */
      break;
    }
    frame = pointer_at(frame, layout->previous);
  }
  return walk.at - buffer;
}
