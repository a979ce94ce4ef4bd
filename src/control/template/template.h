/* Finding what a sandbox starts from. catalog.h manages templates, releases and tags. */
#pragma once

#include "control/tenancy/auth.h"
#include "model/fields.h"
#include "model/template/image_config.h"

/* What a new sandbox starts from. `row` owns what the members point to. */
typedef struct {
    json_t *row;
    enum {
        RELEASE_LOCAL, /* a fork's snapshot or a build's image, which only `node_id` has */
        RELEASE_OF_TEMPLATE,
        RELEASE_OF_CHECKPOINT,
    } kind;
    const char *template, *digest;
    const char *image;       /* for the worker, unless there is a snapshot; a commit has none */
    const char *snapshot_id; /* for the worker, or NULL */
    Shape shape;             /* the default; with a snapshot, the only one */
    bool is_cold;            /* the image is used once, so it is booted with no base snapshot */
    ImageConfig config;
    /* Each may be NULL. */
    json_t *env, *auto_lifecycle, *network_policy;
    const char *default_user, *workdir;
    json_t *services; /* see model/service.h */
    const char *start_command, *ready_command;
    json_t *shell;         /* that runs those two */
    const char *parent_id; /* of a sandbox's snapshot */
    const char *node_id;   /* the one that has its files */
} Release;

/* For a row with the columns that the members are named after. */
extern const Codec release_codec;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Release, codec_free)
/* As a NewRelease has them; the caller may change them. */
json_t *release_settings(const Release *release);

/* The organization's own template hides a shared one of the same name. No such template is
 * ERROR_NOT_FOUND; no such release of it, ERROR_PRECONDITION. */
Release *template_resolve(const char *organization_id, const char *text, GError **error);
/* A release of any template that the organization sees, by its whole digest; or ERROR_NOT_FOUND. */
Release *template_find_release(const char *organization_id, const char *digest, GError **error);
