/* The frame of a verb that talks to the API: its options, arguments, help and exit status. */
#pragma once

#include "cli/common/output.h"
#include "client/client.h"

#define ANY_NUMBER (-1)

/* Entries of an options table. Values are taken as bytes, whatever the locale. */
#define OPTION_FLAG(name, letter, value, help) {name, letter, 0, G_OPTION_ARG_NONE, value, help}
#define OPTION_TEXT(name, letter, value, hint, help)                                               \
    {name, letter, 0, G_OPTION_ARG_FILENAME, value, help, hint}
#define OPTION_LIST(name, letter, value, hint, help)                                               \
    {name, letter, 0, G_OPTION_ARG_FILENAME_ARRAY, value, help, hint}
#define OPTION_TABLES(...) ((const GOptionEntry *const[]){__VA_ARGS__, NULL})

/* --json and --quiet, and what they set. */
extern const GOptionEntry listing_options[];
extern ListingStyle listing_style;

typedef struct {
    const char *arguments; /* for the help, such as "SANDBOX..." */
    const char *summary;
    int min_arguments, max_arguments;
    const GOptionEntry *const *options; /* or NULL */
    bool ends_with_command;             /* options stop at the first argument */
    char **const *instead; /* a list option that takes the place of the arguments, or NULL */
} Usage;

/* The arguments that are not options. Prints the help and exits on --help. */
char **usage_parse(const Usage *usage, char **argv, GError **error);

typedef bool (*VerbAction)(Client *client, char **arguments, GError **error);
/* Parses, connects, acts and reports. Returns the exit status. */
int usage_run(const Usage *usage, char **argv, VerbAction act);

/* One of the verbs under a verb, as `ls` in `space template ls`. */
typedef struct {
    const char *name; /* NULL ends a table */
    VerbAction act;
    Usage usage;
    int (*run)(char **argv); /* in place of `act`, for one that parses its own options */
} Subverb;

/* Runs the one that argv[1] names, or lists them. Returns the exit status. */
int usage_run_subverb(const Subverb *subverbs, const char *summary, char **argv);

/* Calls `act` for the sandbox that each of `names` stands for, going on after a failure. */
typedef bool (*SandboxAction)(Client *client, const char *id, const char *name, void *data,
                              GError **error);
bool usage_for_each_sandbox(Client *client, char **names, SandboxAction act, void *data,
                            GError **error);

/* Prints the collection at `path`, as listing_options say. */
bool usage_list(Client *client, const char *path, const Column *columns, GError **error);
/* Prints the item `name` of that collection as JSON. */
bool usage_show(Client *client, const char *path, const char *name, GError **error);
bool usage_delete_each(Client *client, const char *path, char **names, GError **error);

/* An array of the NULL-terminated `texts`. */
json_t *usage_texts(char **texts);
bool usage_parse_port(const char *text, int *ret, GError **error);
/* Adds each KEY=VALUE to `object`. With `inherits`, a bare KEY takes our own variable's value. */
bool usage_add_pairs(json_t *object, char **pairs, bool inherits, GError **error);
/* The words with which sh runs `script`. */
json_t *usage_shell_words(const char *script);
/* Sets the member unless `text` is NULL. Text that is not UTF-8 is refused. */
bool usage_set_text(json_t *object, const char *key, const char *text, GError **error);
/* The same for a duration, where a bare number means seconds. */
bool usage_set_duration(json_t *object, const char *key, const char *text, GError **error);
/* The same for a size, which it sets in MiB. That is also what a bare number means. */
bool usage_set_size(json_t *object, const char *key, const char *text, GError **error);
