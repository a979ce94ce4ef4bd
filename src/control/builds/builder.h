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

#define BUILD_CANCELED "the build was canceled"

/* A stage, as far as it has got. */
typedef struct {
    json_t *disk;      /* a file of the cache */
    json_t *settings;  /* as image_settings_from_config gives them */
    json_t *arguments; /* the ARGs that have a value */
    Shape shape;
    bool is_forced;
} Workpiece;

typedef struct {
    json_t *kept; /* owns what `spec` and `cache` point to */
    BuildSpec spec;
    Plan *plan;
    Caller caller;
    const char *template_id;
    CacheUser cache;
    BuildLog *log;
    Subscription *cancellation;
    Claim *claim; /* shows that the build still has a process */
    Deadline deadline;
    json_t *globals; /* the ARGs before the first stage */
    Workpiece *stages[PLAN_STAGES_MAX];
    const char *place; /* of what is being done */
    int64_t steps_run, steps_cached;
} Builder;

/* build.c. Fails once the build is canceled or out of time. `builder` is a Builder. */
bool builder_check(void *builder, GError **error);
/* Lets go of all that a build holds, and tells those who watch it. Inside a transaction. */
bool builder_release(const char *build_id, GError **error);

/* stage.c. Borrowed; built on first use. */
const Workpiece *stage_result(Builder *builder, size_t index, GError **error);
/* What `COPY --from=name` reads, in the stage at `index`: a file of the cache. */
json_t *stage_find_disk(Builder *builder, size_t index, const char *name, GError **error);

/* origin.c. Only ORIGIN_UPLOAD uses `layers`. */
Workpiece *origin_open(Builder *builder, OriginKind kind, const char *origin,
                       const GPtrArray *layers, GError **error);
Workpiece *workpiece_copy(const Workpiece *workpiece);
void workpiece_free(Workpiece *workpiece);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Workpiece, workpiece_free)
int64_t workpiece_disk_mib(const Workpiece *workpiece);

/* step.c */
bool step_apply(Builder *builder, size_t stage_index, const Step *step, Workpiece *workpiece,
                GError **error);
/* Gives `arguments` those that an ARG step declares. */
bool step_declare(Builder *builder, const Step *step, json_t *arguments, const json_t *env,
                  GError **error);

/* publish.c. Makes the release and completes the build, in one transaction. */
bool publish(Builder *builder, const Workpiece *result, GError **error);
