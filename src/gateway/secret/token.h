/* The tokens that hosts have given this sandbox in exchange for a secret. A request that bears one
 * keeps it, where any other value would be replaced by the secret.
 *
 * A token stands for the secrets that it was traded for, and passes only for as long as they would.
 *
 * A guest must not pass off a credential of its own as such a token, by having the host serve or
 * issue it. So a reply counts only if its request
 *   - carried a secret, and no field that could be another credential; and
 *   - went to a token endpoint: the realm of a challenge that a host with a secret has made, as
 *     registries do; or, for a POST, a path whose last segment has the word "token". */
#pragma once

#include "base/codec.h"
#include "http/message.h"

/* A secret that a token was traded for. */
typedef struct {
    const char *rule_id, *host;
    int64_t kind; /* with `text`, a ValuePart */
    const char *text, *credential_id;
} TokenSource;
extern const Codec token_source_codec;

/* Watches the response to one request. Starts as zeros. */
typedef struct {
    char *host;      /* NULL if nothing is watched */
    GStrv valid_for; /* the hosts that will take its tokens; NULL unless it is an exchange */
    json_t *sources;
    GString *body;
} TokenWatch;

/* The names of the fields that the rules will set; each list ends with NULL. */
typedef struct {
    const char **in_query, **in_form;
} OwnFields;

/* Whether the request's form, if it has one, is worth reading for token_watch_start. */
bool token_is_asked_for(const char *host, const HttpHead *request);
/* For a request that is about to get the secrets in `sources`, an array of TokenSource. */
void token_watch_start(TokenWatch *watch, const char *host, const HttpMessage *request,
                       const OwnFields *own, json_t *sources);
/* Follows each change of `response`, whose waiting bytes from `offset` on are new. */
void token_watch_see(TokenWatch *watch, const HttpMessage *response, size_t offset);
void token_watch_clear(TokenWatch *watch);

/* True if the request has one header of that name, with a token that is good for `host`. */
bool token_is_borne(const char *host, const HttpHead *request, const char *header_name);
/* The TokenSources of the tokens in its headers, whichever host they are for; or NULL for none. */
json_t *token_sources_of(const HttpHead *request);
