/* The NVTX injection library: records ranges and marks as regions. The handle of a domain or of a registered string
 * is our copy of its text. The default domain's is NULL. */
#include <dlfcn.h>
#include <errno.h>
#include <wchar.h>

#include "marks.h"
#include "nvtx.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* To UTF-8, which wcstombs gives only in some locales. The caller frees it. */
static char *narrowed(const wchar_t *wide) {
  int saved_errno = errno;
  size_t length = wide ? wcsnlen(wide, THAPI_FIELD_LIMIT) : 0;
  char *text = wide ? malloc(4 * length + 1) : NULL, *end = text;
  errno = saved_errno;
  if (!text)
    return NULL;
  for (size_t i = 0; i < length; i++) {
    uint32_t code = wide[i];
    if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
      code = 0xfffd;
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *end++ = more ? (0xff80 >> more) | code >> 6 * more : code;
    while (more--)
      *end++ = 0x80 | (code >> 6 * more & 0x3f);
  }
  *end = 0;
  return text;
}

static void free_text(char **text) { free(*text); }
#define TEMPORARY __attribute__((cleanup(free_text))) char *

static const char *message_of(const struct attributes *attributes, char **temporary) {
  switch (attributes ? attributes->message_type : 0) {
  case MESSAGE_ASCII:
  case MESSAGE_REGISTERED: return attributes->message;
  case MESSAGE_WIDE: return *temporary = narrowed(attributes->message);
  }
  return NULL;
}

static int push(const char *domain, const char *name) {
  return open_region(THAPI_NVTX, (uintptr_t)domain, domain, name);
}
static uint64_t start(const char *domain, const char *name) { return begin_range(THAPI_NVTX, domain, name); }
static void instant(const char *domain, const char *name) { mark(THAPI_NVTX, domain, name); }

/* The name of a `payload` form lies in data with a schema of the program's, which we do not read.
 * They must still count, since a plain pop or end may answer them. */
#define FORMS(type, use, action)                                                                             \
  static type action##_ascii(const char *name) { use action(NULL, name); }                                   \
  static type action##_wide(const wchar_t *name) {                                                           \
    TEMPORARY text = narrowed(name);                                                                         \
    use action(NULL, text);                                                                                  \
  }                                                                                                          \
  static type action##_in_domain(const char *domain, const struct attributes *attributes) {                  \
    TEMPORARY text = NULL;                                                                                   \
    use action(domain, message_of(attributes, &text));                                                       \
  }                                                                                                          \
  static type action##_ex(const struct attributes *attributes) { use action##_in_domain(NULL, attributes); } \
  static type action##_payload(const char *domain) { use action(domain, NULL); }

FORMS(int, return, push)
FORMS(uint64_t, return, start)
FORMS(void, , instant)

static int pop_in_domain(const char *domain) { return close_region(THAPI_NVTX, (uintptr_t)domain); }
static int pop(void) { return pop_in_domain(NULL); }

static void end_in_domain(const char *domain, uint64_t id) {
  (void)domain;
  end_range(id);
}

static const char *handle_ascii(const char *text) {
  static struct texts texts;
  struct text *kept = intern(&texts, text);
  return kept ? kept->text : NULL;
}

static const char *handle_wide(const wchar_t *wide) {
  TEMPORARY text = narrowed(wide);
  return handle_ascii(text);
}

static const char *register_ascii(const char *domain, const char *text) {
  (void)domain;
  return handle_ascii(text);
}

static const char *register_wide(const char *domain, const wchar_t *text) {
  (void)domain;
  return handle_wide(text);
}

static uint8_t is_enabled(void) { return 1; }

/* By NVTX's callback ids. It makes the other functions do nothing. */
#define SLOT(id, name) [id] = (function)name
static const function core[] = {
    /* clang-format off */
    SLOT(1, instant_ex), SLOT(2, instant_ascii), SLOT(3, instant_wide),
    SLOT(4, start_ex),   SLOT(5, start_ascii),   SLOT(6, start_wide),   SLOT(7, end_range),
    SLOT(8, push_ex),    SLOT(9, push_ascii),    SLOT(10, push_wide),   SLOT(11, pop),
    /* clang-format on */
};
static const function core2[] = {
    SLOT(1, instant_in_domain), SLOT(2, start_in_domain), SLOT(3, end_in_domain),
    SLOT(4, push_in_domain),    SLOT(5, pop_in_domain),   SLOT(10, register_ascii),
    SLOT(11, register_wide),    SLOT(12, handle_ascii),   SLOT(13, handle_wide),
};
static const function payload[] = {
    SLOT(2, instant_payload), SLOT(3, push_payload),  SLOT(4, pop_in_domain),
    SLOT(5, start_payload),   SLOT(6, end_in_domain), SLOT(7, is_enabled),
};

static bool attach(const struct callbacks *callbacks, int module, const function *ours, size_t count) {
  function **slots = NULL;
  unsigned size = 0;
  if (!callbacks->get_module_table(module, &slots, &size) || !slots)
    return false;
  for (size_t id = 0; id < count && id < size; id++)
    if (ours[id] && slots[id])
      *slots[id] = ours[id];
  return true;
}

/* NVTX looks for a tool that the user has preloaded only when the variable gives it none. */
static void *preloaded_tool(const char *name) {
  void *tool = dlsym(RTLD_DEFAULT, name);
  if (tool)
    thapi_warn("NVTX is not recorded where another tool is preloaded for it");
  else
    dlerror();
  return tool;
}

THAPI_PUBLIC int InitializeInjectionNvtx2(get_export_table get) {
  int (*other)(get_export_table) = preloaded_tool("InitializeInjectionNvtx2Preinject");
  if (other)
    return other(get);
  const struct callbacks *callbacks = get(EXPORT_TABLE_CALLBACKS);
  if (!callbacks || callbacks->size < sizeof *callbacks || !attach(callbacks, MODULE_CORE, core, COUNT(core)))
    return 0;
  attach(callbacks, MODULE_CORE2, core2, COUNT(core2));
  return 1;
}

THAPI_PUBLIC int InitializeInjectionNvtxExtension(struct extension *extension) {
  int (*other)(struct extension *) = preloaded_tool("InitializeInjectionNvtxExtensionPreinject");
  if (other)
    return other(extension);
  /* That tool's handles are not ours to read. */
  if (preloaded_tool("InitializeInjectionNvtx2Preinject"))
    return 1;
  if (extension->module == EXTENSION_PAYLOAD && extension->compatibility == PAYLOAD_LAYOUT && extension->segment_count)
    for (size_t id = 0; id < COUNT(payload) && id < extension->segments->slot_count; id++)
      if (payload[id])
        extension->segments->slots[id] = payload[id];
  return 1;
}
