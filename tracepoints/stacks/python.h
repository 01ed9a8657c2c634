/* Reads this thread's Python frames, without the GIL, and without allocating. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* thapi_py/store/problems.py knows by this that a warning costs no call. */
#define STACKS_WARNING "stacks: "

enum { PYTHON_FRAMES_SIZE = 16384 };

/* The function's name and its file follow each of these, unterminated and in Python's own storage. */
struct python_frame {
  int32_t line;
  uint16_t name_size, file_size;  /* in bytes */
  uint8_t name_width, file_width; /* of a character: 1, 2 or 4 bytes */
  uint8_t is_entry;               /* C called it, so it is the outermost of one run of the evaluation loop */
  uint8_t unused;
};

/* Looks for an interpreter in the global scope, until one is found. Returns whether its frames can be read. */
bool find_python(void);

bool is_python_thread(void);

/* Fills up to PYTHON_FRAMES_SIZE bytes, the innermost frame first, and returns how many. A signal may have come in the
 * middle of a call or a return, so `in_handler` has every pointer checked. Changes errno. */
size_t read_python_frames(char *buffer, bool in_handler);
