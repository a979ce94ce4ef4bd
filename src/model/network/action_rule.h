/* The part of a destination that limits it to some requests. Its members in JSON are one of:
 *
 *   access: "read" | "write", [paths]
 *   [methods], [paths]
 *   push: {repository, [refs]} */
#pragma once

#include "base/json.h"
#include "model/network/action.h"

#define ACTION_RULE_MEMBERS "access", "methods", "paths", "push"
#define ACTION_RULE_MAX_ITEMS 256 /* in each list */

typedef enum {
    ACCESS_ANY,
    ACCESS_READ,
    ACCESS_WRITE, /* all that may write; only a rule that forbids keeps it */
} Access;

/* A list that is NULL sets no limit. */
typedef struct {
    Access access;
    GPtrArray *methods;      /* of strings */
    GPtrArray *paths;        /* of PathPattern */
    PathPattern *repository; /* of a rule for pushes, with a first slash and no `.git`; or NULL */
    GPtrArray *refs;         /* patterns of whole names */
    /* How every path that it surely matches starts; borrowed from `paths`. */
    const char *path_start;
    size_t path_start_size;
} ActionRule;

/* Reads those members of a destination. *ret is NULL if it has none. */
bool action_rule_from_json(const json_t *destination, ActionRule **ret, GError **error);
void action_rule_free(ActionRule *rule);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ActionRule, action_rule_free)
void action_rule_add_to_json(const ActionRule *rule, json_t *destination);
/* For people: such as ` read /simple`, ` POST,PUT` or ` push acme/app:refs/heads/main`. */
void action_rule_add_to_text(const ActionRule *rule, GString *text);

/* `ref` is one of those that a push changes, or NULL. Where a rule for pushes grants, it also
 * grants what a push needs: fetches and LFS, in that repository. */
bool action_rule_matches(const ActionRule *rule, const Action *action, const char *ref,
                         MatchMode mode);
/* Whether `outers`, of ActionRule, together grant what `inner` does. */
bool action_rules_cover(const GPtrArray *outers, const ActionRule *inner);
