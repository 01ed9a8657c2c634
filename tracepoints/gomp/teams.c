/* Records the barrier that ends each parallel region.
 *
 * That one is inside libgomp, and a worker goes from it straight to waiting for the next region. So each thread says
 * when it gets there, and the master says once that all have passed. thapi_py/backends/omp_barriers.py joins the two.
 */
#include "probes.h"

#include "lttng_ust_gomp_teams.h"

#include "tracer.h"

void reach_barrier(const struct team *team) {
  if (!team->id)
    return;
  bool was_silent = thapi_begin_recording();
  if (!thapi_thread.silent)
    THAPI_WRITE(lttng_ust_gomp_teams, barrier_reached, team->id);
  thapi_thread.silent = was_silent;
}

static void run_share(void *data) {
  const struct team *team = data;
  team->body(team->data);
  reach_barrier(team);
}

void begin_team(struct team *team, void **body, void **data) {
  *team = (struct team){.body = *body, .data = *data, .id = thapi_thread.silent ? 0 : thapi_new_command_id()};
  *body = run_share;
  *data = team;
}

void end_team(const struct team *team) {
  if (team->id)
    THAPI_WRITE(lttng_ust_gomp_teams, barrier_passed, team->id);
}
