/* What a build is to do. Dockerfiles, recipes and other front ends all become one of these. */
#pragma once

#include "model/template/image_config.h"

#define PLAN_STAGES_MAX 64
#define PLAN_STEPS_MAX 1000
#define PLAN_SECRET_BYTES_MAX (500 << 10)
/* Ends the error of a build that a client may try again with its context. */
#define PLAN_LACKS_CONTEXT "the build has no context to copy from"

typedef enum {
    STEP_RUN,     /* words: one command for the shell or, with is_argv, a program and arguments */
    STEP_COPY,    /* words: the sources, then the destination */
    STEP_ENV,     /* words: a name, its value, the next name, ... */
    STEP_ARG,     /* words: `name` or `name=default` */
    STEP_WORKDIR, /* words: the folder */
    STEP_USER,    /* words: `user` or `user:group`, by name or number */
    STEP_SHELL,   /* words: the program and arguments to which RUN's command is added */
    STEP_NOTE,    /* has no effect */
    /* The rest change only the ImageConfig. */
    STEP_CMD,         /* words: as RUN's, or none */
    STEP_ENTRYPOINT,  /* words: as RUN's, or none */
    STEP_HEALTHCHECK, /* words: its `test` */
    STEP_EXPOSE,      /* words: ports and ranges */
    STEP_VOLUME,      /* words: paths */
    STEP_STOPSIGNAL,  /* words: the signal */
    STEP_LABEL,       /* words: as ENV's */
    STEP_ONBUILD,     /* words: the text of an instruction */
} StepKind;

/* What a step makes of `$NAME`, quotes and the escape character. */
typedef enum {
    WORDS_LITERAL,
    WORDS_DOCKERFILE,
    WORDS_DOCUMENT, /* variables are replaced; quotes are plain text */
} WordSyntax;

/* A file that COPY makes from bytes in the plan. */
typedef struct {
    char *name;
    GBytes *content;
    WordSyntax syntax;
} Document;

typedef struct {
    StepKind kind;
    char *place; /* for errors, such as "line 4" or "step 2" */
    char *title; /* for the log */
    GPtrArray *words;
    WordSyntax syntax; /* of all its strings but RUN's words, which are the shell's business */
    bool is_forced;    /* runs even if its result is in the cache */
    char *user;        /* RUN's user or COPY's owner; may be NULL */

    bool is_argv, is_offline; /* RUN; the first also for CMD and ENTRYPOINT */
    GPtrArray *mounts;        /* RUN: each as run_mount.h reads it, once it is expanded */
    bool is_build_only;       /* ENV: for builds and the start command, and not for sandboxes */
    bool follows_cmd;         /* ENTRYPOINT: its stage has set a CMD, which therefore stays */
    ImageHealthCheck health_check; /* HEALTHCHECK: all but `test` */

    /* COPY reads the first of these that is set, or else the plan's context. */
    char *from;           /* a stage, a template or an image */
    char *archive_digest; /* an uploaded tar archive, in place of the context */
    char *file_digest;    /* an uploaded file, which goes by the name of the one source */
    GPtrArray *documents; /* of Document; copied after the sources */
    char *mode;           /* octal or symbolic; may be NULL */
    GPtrArray *excludes;  /* patterns */
    bool keeps_parents;
    bool extracts;           /* as ADD: unpacks the sources that are tar archives */
    bool downloads;          /* as ADD: a source may be a URL */
    bool extracts_downloads; /* those too */
    char *checksum;          /* of the one that is a URL; may be NULL */
} Step;

typedef enum {
    ORIGIN_ANY,      /* an earlier stage, `scratch`, a template or an image, in that order */
    ORIGIN_TEMPLATE, /* a template reference */
    ORIGIN_IMAGE,    /* a registry reference */
    ORIGIN_UPLOAD,   /* the digest of an image's configuration, uploaded as are its `layers` */
} OriginKind;

typedef struct {
    OriginKind origin_kind;
    char *origin;
    WordSyntax syntax; /* of origin and platform */
    char *platform;    /* may be NULL */
    GPtrArray *layers; /* digests, lowest first */
    char *name;        /* in lower case; may be NULL */
    char *place;
    GPtrArray *steps; /* of Step */
} Stage;

typedef struct {
    GPtrArray *stages;   /* of Stage; the last is the result, and only what it needs is built */
    GPtrArray *preamble; /* of Step: the ARGs before the first stage */
    char escape;
    char *context_digest; /* an uploaded tar archive; may be NULL */
    json_t *arguments;    /* values for ARG, by name */
    size_t step_count;
} Plan;

Plan *plan_new(void);
void plan_free(Plan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Plan, plan_free)

/* Both return what the plan owns, and fail only past its limits. A step joins the last stage, or
 * the preamble if there is none. */
Stage *plan_add_stage(Plan *plan, OriginKind kind, const char *origin, const char *place,
                      GError **error);
Step *plan_add_step(Plan *plan, StepKind kind, const char *place, const char *title,
                    GError **error);
void step_add_word(Step *step, const char *word);
void step_add_document(Step *step, const char *name, const void *content, size_t size,
                       WordSyntax syntax);

/* The index of the stage of that name, in any letter case, among the first `count`; or -1. */
int plan_find_stage(const Plan *plan, const char *name, size_t count);
/* Makes the named stage the last. */
bool plan_set_target(Plan *plan, const char *name, GError **error);

/* True for a source of ADD that is not in the context. */
bool source_is_remote(const char *source);

/* True for "sha256:" and 64 lower-case hex digits. */
bool content_digest_is_valid(const char *digest);
char *content_digest_of(const void *data, size_t size);
