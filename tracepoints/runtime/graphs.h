/* The copies and fills of executable graphs, which are traffic at each launch. Handles are addresses, so one table
 * serves every API. */
#pragma once

#include "command.h"

/* What a walk through a graph found, in the order of the walk. Zero-initialise. */
struct thapi_graph {
  struct thapi_graph_transfer {
    const void *node, *top; /* `top` is the node of the outermost graph that is it, or holds it */
    struct thapi_command description;
    bool disabled;
  } *transfers;
  size_t count;
  bool has_device_work; /* a kernel, a copy or a fill */
  bool partial;         /* it has a part that could not be walked, or that runs an unknown number of times */
};

/* `description` is as thapi_describe_transfer leaves it. */
THAPI_PUBLIC void thapi_graph_add(struct thapi_graph *, const void *node, const void *top,
                                  const struct thapi_command *description);

/* These two take over the walk's memory. An update gives new descriptions, in order, to the transfers at or inside
 * `node`, or to all if that is NULL. Nodes keep the handles that they had when the graph was instantiated. */
THAPI_PUBLIC void thapi_graph_instantiated(const void *executable, struct thapi_graph walk);
THAPI_PUBLIC void thapi_graph_updated(const void *executable, const void *node, struct thapi_graph walk);

THAPI_PUBLIC void thapi_graph_enable(const void *executable, const void *node, bool enabled);
THAPI_PUBLIC void thapi_graph_destroyed(const void *executable);

/* Writes the traffic of one launch, with the backend, device and queue of `launch`. If the graph is partial or was
 * never walked, that is left to the activity records where there are any, and otherwise counted as a transfer without
 * a size. Returns the flags for thapi_activity_issued. */
THAPI_PUBLIC unsigned thapi_graph_launched(const void *executable, const struct thapi_command *launch,
                                           bool has_activity);
