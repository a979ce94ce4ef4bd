/* From what a user types to an id: a whole id, a name, or the start of an id. */
#pragma once

#include "client/client.h"

typedef struct {
    const char *noun;     /* for messages */
    const char *prefix;   /* of ids; the user may leave it out */
    const char *id_key;   /* the items' member */
    const char *name_key; /* or NULL */
} NameKind;

/* Searches the collection at `path`. It is an error if none fits, or more than one. */
char *names_find(Client *client, const NameKind *kind, const char *path, const char *text,
                 GError **error);
char *names_find_sandbox(Client *client, const char *text, GError **error);
/* A NULL `text` means the newest. */
char *names_find_process(Client *client, const char *sandbox_id, const char *text, GError **error);
/* These two cover every sandbox if `sandbox_id` is NULL. */
char *names_find_snapshot(Client *client, const char *sandbox_id, const char *text, GError **error);
char *names_snapshots_path(const char *sandbox_id);

/* Those with exactly this name. */
json_t *names_list_sandboxes(Client *client, const char *name, GError **error);
