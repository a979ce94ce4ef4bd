#include "control/tenancy/issuer.h"

#include "base/cleanup.h"
#include "store/bus.h"
#include "store/store.h"

#define TOPIC_ISSUER "issuer" /* by issuer: it has ended */

struct IssuerScope {
    GList link;
    Stream *client;
    GSList *issuers;
    bool has_seen_an_end; /* of any issuer, so what the request has read may be stale */
};

static GMutex lock;
static GQueue scopes;
static _Thread_local IssuerScope *current;

static bool watches(const IssuerScope *scope, const char *issuer)
{
    return g_slist_find_custom(scope->issuers, issuer, (GCompareFunc)g_strcmp0) != NULL;
}

static void abort_requests(const char *issuer)
{
    SCOPE_LOCK(&lock);
    for (const GList *link = scopes.head; link; link = link->next) {
        IssuerScope *scope = link->data;
        scope->has_seen_an_end = true;
        if (watches(scope, issuer))
            stream_abort(scope->client);
    }
}

static void *listen_for_ends(void *unused)
{
    bus_listen(TOPIC_ISSUER, abort_requests);
    return unused;
}

IssuerScope *issuer_scope_begin(Stream *client)
{
    static GOnce once = G_ONCE_INIT;
    (void)g_once(&once, listen_for_ends, NULL);
    current = g_new(IssuerScope, 1);
    *current = (IssuerScope){{current}, client};
    SCOPE_LOCK(&lock);
    g_queue_push_tail_link(&scopes, &current->link);
    return current;
}

void issuer_scope_end(IssuerScope *scope)
{
    current = NULL;
    SCOPE_LOCK(&lock);
    g_queue_unlink(&scopes, &scope->link);
    g_slist_free_full(scope->issuers, g_free);
    g_free(scope);
}

/* Returns whether the issuer's end may have been announced before it was added. */
static bool add_to_scope(const char *issuer)
{
    g_assert(current);
    SCOPE_LOCK(&lock);
    if (!watches(current, issuer))
        current->issuers = g_slist_prepend(current->issuers, g_strdup(issuer));
    return current->has_seen_an_end;
}

static bool check_in_store(const char *issuer, GError **error)
{
    auto_json json_t *row = store_row(
        SQL("SELECT 1 AS is_valid WHERE " ISSUER_IS_VALID("$1"), SQL_TEXT(issuer)), error);
    return row && (json_object_size(row) > 0 ||
                   fail(error, ERROR_UNAUTHORIZED,
                        "the API key behind this has been revoked, or its browser has signed out"));
}

bool issuer_watch(const char *issuer, GError **error)
{
    return !add_to_scope(issuer) || check_in_store(issuer, error);
}

bool issuer_check(const char *issuer, GError **error)
{
    return check_in_store(issuer, error) && issuer_watch(issuer, error);
}

void issuer_unwatch_all(void)
{
    SCOPE_LOCK(&lock);
    g_clear_slist(&current->issuers, g_free);
}

void issuer_announce_end(const char *issuer)
{
    store_notify(TOPIC_ISSUER, issuer);
}
