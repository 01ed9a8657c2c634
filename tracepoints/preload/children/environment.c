/* Remembers iprof's settings, and puts them into the environment of a child that lacks them.
 *
 * The settings are the variables that begin with THAPI_, and with LTTNG_ too unless LTTng is the wheel's. Some say what
 * iprof has added to another variable: THAPI_AHEAD_X and THAPI_BEHIND_X hold its part of the list X, and
 * THAPI_DEFAULT_X its value for X. thapi_py/record/environment.py sets them.
 *
 * A child whose LD_PRELOAD was added to here sees the value that it was given. Otherwise a program that executes itself
 * until that variable is right would never end. */
#include "environment.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "elf/objects.h"

#define OUR_PRELOAD "THAPI_AHEAD_LD_PRELOAD"

#define HIDE_PRELOAD "THAPI_HIDE_PRELOAD=1"

static char **settings;

/* `name` ends at its first "=", if it has one. Of two entries the dynamic linker takes the last. */
static char *const *entry_for(char *const *environment, const char *name) {
  size_t length = strcspn(name, "=");
  char *const *found = NULL;
  for (; environment && *environment; environment++)
    if (!strncmp(*environment, name, length) && (*environment)[length] == '=')
      found = environment;
  return found;
}

static char *value_in(char *const *environment, const char *name) {
  char *const *entry = entry_for(environment, name);
  return entry ? strchr(*entry, '=') + 1 : NULL;
}

static void *allocate(size_t size) {
  void *memory = (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

/* Entries are replaced, since some runtimes look for the auxiliary vector just past the last one. */
static void hide_our_preload(void) {
  char **request = (char **)entry_for(environ, HIDE_PRELOAD), **entry = (char **)entry_for(environ, "LD_PRELOAD");
  char *const *our_entry = entry_for(environ, OUR_PRELOAD);
  if (!request || !entry || !our_entry)
    return;
  const char *ours = value_in(environ, OUR_PRELOAD), *all = value_in(environ, "LD_PRELOAD");
  *request = *our_entry;
  if (!starts_with(all, ours))
    return;
  const char *rest = all + strlen(ours);
  char *given = *rest == ':' ? allocate(strlen(*entry)) : NULL;
  if (given)
    strcpy(stpcpy(given, "LD_PRELOAD="), rest + 1);
  *entry = given ? given : *our_entry;
}

static bool is_setting(const char *entry) {
  return (starts_with(entry, "THAPI_") || (!THAPI_BUNDLED && starts_with(entry, "LTTNG_"))) && strchr(entry, '=');
}

/* The texts too, which a program that sets its title overwrites. */
void keep_settings(void) {
  hide_our_preload();
  size_t count = 0, bytes = 0;
  for (char **entry = environ; entry && *entry; entry++)
    if (is_setting(*entry))
      count++, bytes += strlen(*entry) + 1;
  char **kept = allocate((count + 1) * sizeof *kept + bytes);
  if (!kept)
    return;
  char *text = (char *)(kept + count + 1);
  for (char **entry = environ, **next = kept; entry && *entry; entry++)
    if (is_setting(*entry))
      text = stpcpy(*next++ = text, *entry) + 1;
  settings = kept;
  keep_rank();
  note_root_folder();
}

char *thapi_setting(const char *name) {
  if (getauxval(AT_SECURE))
    return NULL;
  char *kept = value_in(settings, name);
  return kept ? kept : value_in(environ, name);
}

/* What a setting asks of another variable. */
struct addition {
  const char *entry; /* NAME=our part; NULL if it asks nothing */
  enum { AHEAD, BEHIND, DEFAULT } place;
};

static struct addition addition_in(const char *setting) {
  static const char *const prefixes[] = {
      [AHEAD] = "THAPI_AHEAD_", [BEHIND] = "THAPI_BEHIND_", [DEFAULT] = "THAPI_DEFAULT_"};
  for (int place = AHEAD; place <= DEFAULT; place++)
    if (starts_with(setting, prefixes[place]))
      return (struct addition){setting + strlen(prefixes[place]), place};
  return (struct addition){0};
}

static bool lacks(char *const *environment, struct addition addition) {
  if (!addition.entry)
    return false;
  const char *value = value_in(environment, addition.entry);
  return !value || (addition.place != DEFAULT && !strstr(value, strchr(addition.entry, '=') + 1));
}

static bool is_for_another_iprof(char *const *environment) {
  const char *ours = value_in(settings, "THAPI_WARNINGS"), *theirs = value_in(environment, "THAPI_WARNINGS");
  return ours && theirs && strcmp(ours, theirs);
}

bool lacks_settings(char *const *environment) {
  if (!value_in(settings, OUR_PRELOAD) || value_in(environment, "THAPI_UNTRACED") || is_for_another_iprof(environment))
    return false;
  for (char **setting = settings; *setting; setting++)
    if (!value_in(environment, *setting) || lacks(environment, addition_in(*setting)))
      return true;
  return false;
}

bool preloads_us(char *const *environment) {
  const char *ours = value_in(settings, OUR_PRELOAD), *all = value_in(environment, "LD_PRELOAD");
  return ours && all && strstr(all, ours);
}

/* An environment under construction, and room for its new entries. */
struct draft {
  char **entries, *text;
  size_t count;
};

static void put(struct draft *draft, char *entry) {
  char **old = (char **)entry_for(draft->entries, entry);
  if (old) {
    *old = entry;
  } else {
    draft->entries[draft->count++] = entry;
    draft->entries[draft->count] = NULL;
  }
}

static void add(struct draft *draft, struct addition addition) {
  const char *ours = strchr(addition.entry, '=') + 1, *theirs = value_in(draft->entries, addition.entry);
  char *entry = draft->text, *end = mempcpy(entry, addition.entry, ours - addition.entry);
  bool is_ahead = theirs && addition.place == AHEAD;
  if (is_ahead || (theirs && *theirs))
    end = stpcpy(stpcpy(end, is_ahead ? ours : theirs), ":");
  draft->text = stpcpy(end, is_ahead ? theirs : ours) + 1;
  put(draft, entry);
}

static void remove_our_preload(struct draft *draft) {
  const char *ours = value_in(settings, OUR_PRELOAD), *entry = *entry_for(draft->entries, "LD_PRELOAD");
  const char *at = strstr(entry, ours), *rest = at + strlen(ours);
  strcpy(mempcpy(draft->text, entry, at - entry), rest + (*rest == ':'));
  put(draft, draft->text);
}

int with_environment(char *const *given, enum child child, int (*start)(char *const *, void *), void *argument) {
  if (child == MAY_LOAD || !(child == CAN_LOAD ? lacks_settings(given) : preloads_us(given)))
    return start(given, argument);
  size_t count = 0, most = 3, bytes = 1;
  while (given && given[count])
    count++;
  for (char **setting = settings; *setting; setting++) {
    const char *name = addition_in(*setting).entry, *theirs = name ? value_in(given, name) : NULL;
    most += 2;
    bytes += name ? strlen(name) + (theirs ? strlen(theirs) : 0) + 2 : 0;
  }
  char *entries[count + most], text[bytes];
  struct draft draft = {entries, text, count};
  for (size_t i = 0; i < count; i++)
    entries[i] = given[i];
  entries[count] = NULL;
  if (child == CANNOT_LOAD)
    remove_our_preload(&draft);
  for (char **setting = settings; child == CAN_LOAD && *setting; setting++) {
    if (!value_in(draft.entries, *setting))
      put(&draft, *setting);
    if (lacks(draft.entries, addition_in(*setting)))
      add(&draft, addition_in(*setting));
  }
  if (child == CAN_LOAD && !preloads_us(given))
    put(&draft, HIDE_PRELOAD);
  if (child == CAN_LOAD && rank_setting())
    put(&draft, rank_setting());
  return start(entries, argument);
}
