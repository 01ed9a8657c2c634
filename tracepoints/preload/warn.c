/* Appends the tracers' warnings to the file that THAPI_WARNINGS names, for iprof to show. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "preload.h"

void thapi_warn(const char *format, ...) {
  const char *path = secure_getenv("THAPI_WARNINGS");
  if (!path)
    return;
  char line[1024], link[PATH_MAX];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file >= 0) {
    dprintf(file, "%s\n", line);
    close(file);
  } else if (errno == EMFILE) { /* a link holds a text, and takes no descriptor to make */
    snprintf(link, sizeof link, "%s.link", path);
    (void)!symlink(line, link);
  }
}
