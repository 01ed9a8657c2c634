/* Looks up symbols where a runtime does after the global scope: in the library that it was opened with, and in that
 * library's dependencies. */
#pragma once

/* `code` is in the runtime. Gives that library by an address in it, and the scope's first definition of `name`.
 * Both are NULL for a runtime that the program itself links. */
struct scope {
  const void *library;
  void *definition;
};
struct scope private_scope(const void *code, const char *name);
