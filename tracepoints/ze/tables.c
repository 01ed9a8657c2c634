/* Puts our wrappers into the tables that the ze*ProcAddrTable functions return. */
#include <stdio.h>

#include "tracer.h"

enum { MOST_SLOTS = 512 };

/* The program's table, the loader's and ours may all differ in length. So the loader fills a large one,
 * and the program gets exactly the slots that were written. */
ze_result_t l0_fill_table(l0_table_getter real, ze_api_version_t version, void *table, const char *const *slots) {
  if (!table)
    return real(version, table);
  void *filled[MOST_SLOTS], *const untouched = filled;
  for (size_t i = 0; i < MOST_SLOTS; i++)
    filled[i] = untouched;
  ze_result_t result = real(version, filled);

  for (size_t i = 0; i < MOST_SLOTS; i++) {
    /* The type ze_pfnEventCreate_t is that of zeEventCreate. */
    const char *type = *slots ? *slots++ : "", *infix = strstr(type, "_pfn");
    char name[128] = "";
    if (infix)
      snprintf(name, sizeof name, "%.*s%.*s", (int)(infix - type), type, (int)strlen(infix) - 6, infix + 4);
    if (filled[i] != untouched)
      ((void **)table)[i] = thapi_intercept(THIS_API, name, filled[i]);
  }
  return result;
}
