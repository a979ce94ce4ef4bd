/* Sessions: a right to one thing in one sandbox, which a short-lived token stands for. The store
 * has only the token's hash. A session counts as revoked once the token's issuer is. */
#pragma once

#include "control/sandbox/sandbox.h"
#include "store/bus.h"

#define SESSION_LIFETIME HOURS(24)
#define SESSION_TOKEN_LIFETIME MINUTES(5)
#define SESSION_TOKEN_PREFIX "dpt_"

/* On the bus, by session id: it has been revoked. */
#define TOPIC_SESSION "session"

typedef enum {
    SESSION_PROCESS,
    SESSION_TERMINAL,
    SESSION_FILE_WATCH,
    SESSION_PORT,
    SESSION_PROTOCOL,
    SESSION_KIND_COUNT,
} SessionKind;

const char *session_kind_name(SessionKind kind);

/* A copy of its row, which owns what the members point to. */
typedef struct {
    json_t *row;
    const char *id, *sandbox_id;
    SessionKind kind;
    const char *state; /* pending, open, reconnecting, closed, failed or revoked */
    /* What it leads to. Clients see `port`, `protocol` and `path`; a kind may add members. */
    json_t *target;
    int64_t attach_count;
    int64_t created_at, updated_at, expires_at;
    char *token; /* only from session_create and session_renew */
    int64_t token_expires_at;
} Session;

void session_free(Session *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Session, session_free)

typedef struct {
    SessionKind kind;
    const json_t *target; /* may be NULL */
    const json_t *secret; /* kept sealed until the first attach has worked; may be NULL */
} SessionSpec;

/* Fails as guest_admit does. It may be called in a transaction. */
Session *session_create(const Caller *caller, const Sandbox *sandbox, const SessionSpec *spec,
                        GError **error);
/* Replaces the token. A revoked or expired session is ERROR_CONFLICT, reason=session_ended. */
Session *session_renew(const Caller *caller, const char *id, GError **error);
/* JSON null if it has none, or no longer. */
json_t *session_secret(const Session *session, GError **error);

Session *session_get(const Sandbox *sandbox, const char *id, GError **error);
/* Of Session, newest first. `kind` and `before_id` may be NULL. */
GPtrArray *session_list(const Sandbox *sandbox, const char *kind, const char *before_id,
                        int64_t limit, GError **error);
/* Refuses its token from now on, and ends its streams. */
Session *session_revoke(const Sandbox *sandbox, const char *id, GError **error);

/* A malformed id or token is ERROR_INVALID. A missing (NULL), wrong, expired or revoked token is
 * ERROR_UNAUTHORIZED. */
Session *session_authenticate(const char *id, const char *token, GError **error);
/* For a stream: the subscription has a message once the session is revoked. Fails if it is. */
Subscription *session_watch(const Session *session, GError **error);

/* Notes a client's coming (open), or how it went. Failure is only logged. */
void session_set_state(const Session *session, const char *state);
