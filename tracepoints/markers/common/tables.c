/* Keeps the marker libraries' handles and open ranges. It does not use the runtime's tables and lock, because those
 * would load LTTng into a process that only creates handles. */
#include <errno.h>
#include <pthread.h>
#include <search.h>

#include "marks.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *ranges;

static int enter(void) {
  pthread_mutex_lock(&mutex);
  return errno;
}

static void leave(int saved_errno) {
  pthread_mutex_unlock(&mutex);
  errno = saved_errno;
}

static void before_fork(void) { pthread_mutex_lock(&mutex); }

static void after_fork_in_parent(void) { pthread_mutex_unlock(&mutex); }

static void after_fork_in_child(void) {
  ranges = NULL; /* they are the parent's to end */
  pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void start(void) {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* A node and the thing sought both begin with the pointer to their text. */
static int compare_texts(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

static struct text *add_text(struct texts *texts, const char *text) {
  struct text *node = calloc(1, sizeof *node + texts->record_size + strlen(text) + 1);
  if (!node)
    return NULL;
  node->text = strcpy(node->record + texts->record_size, text);
  if (!tsearch(node, &texts->root, compare_texts)) {
    free(node);
    return NULL;
  }
  if (texts->prepare)
    texts->prepare(node->record, node->text);
  return node;
}

struct text *intern(struct texts *texts, const char *text) {
  if (!text)
    return NULL;
  int saved_errno = enter();
  struct text **found = tfind(&text, &texts->root, compare_texts);
  struct text *node = found ? *found : add_text(texts, text);
  leave(saved_errno);
  return node;
}

struct range {
  struct range_key key;
  uint64_t id;
  struct range *below;
};

static int compare_keys(const void *a, const void *b) { return memcmp(a, b, sizeof(struct range_key)); }

void remember_range(struct range_key key, uint64_t id) {
  int saved_errno = enter();
  struct range *range = malloc(sizeof *range);
  if (range) {
    *range = (struct range){key, id, NULL};
    struct range **top = tsearch(range, &ranges, compare_keys);
    if (!top) {
      free(range);
    } else if (*top != range) {
      range->below = *top;
      *top = range;
    }
  }
  leave(saved_errno);
}

bool has_range(struct range_key key) {
  int saved_errno = enter();
  bool found = tfind(&key, &ranges, compare_keys);
  leave(saved_errno);
  return found;
}

uint64_t take_range(struct range_key key) {
  int saved_errno = enter();
  uint64_t id = 0;
  struct range **top = tfind(&key, &ranges, compare_keys);
  if (top) {
    struct range *range = *top;
    id = range->id;
    if (range->below)
      *top = range->below;
    else
      tdelete(&key, &ranges, compare_keys);
    free(range);
  }
  leave(saved_errno);
  return id;
}
