/* What the parts of a running build share.
 *
 * Each step turns one image into the next. Images never change, and a step's key in the cache
 * holds the name of the image before it, so a change rebuilds all that follows and nothing else. */
#pragma once

#include "control/builds/build.h"
#include "control/builds/cache.h"
#include "control/builds/log.h"
#include "store/bus.h"
#include "store/claim.h"

/* A stage, as far as it has got. */
typedef struct {
    json_t *disk;      /* a file of the cache */
    json_t *settings;  /* as a NewRelease has them */
    json_t *arguments; /* the ARGs that have a value */
    Shape shape;
    bool is_forced;
    /* If the stage starts from an image: the disk that had just its layers, and a digest of those.
     */
    char layers_disk_id[72], layers_digest[72];
} StageState;

typedef struct {
    json_t *kept; /* owns what `spec` and `cache` point to */
    BuildSpec spec;
    Plan *plan;
    Caller caller;
    const char *template_id;
    bool has_own_policy; /* the caller gave spec.network_policy; it is not the template's */
    CacheUser cache;
    BuildLog *log;
    Subscription *cancellation;
    Claim *claim; /* shows that the build still has a process */
    Deadline deadline;
    json_t *globals; /* the ARGs before the first stage */
    StageState *stages[PLAN_STAGES_MAX];
    const char *place; /* of what is being done */
    int64_t steps_run, steps_cached;
} Builder;

/* Fails once the build is canceled or out of time. */
bool builder_check(const Builder *builder, GError **error);
/* The same after a wait, which a cancel cuts short. */
bool builder_pause(const Builder *builder, int64_t duration, GError **error);

StageState *stage_state_copy(const StageState *state);
void stage_state_free(StageState *state);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StageState, stage_state_free)
int64_t stage_state_disk_mib(const StageState *state);
