#include "gateway/dialer/api_link.h"

#include "base/cleanup.h"
#include "rpc/rpc.h"

#define WAIT_TIMEOUT SECONDS(5)
#define CALL_TIMEOUT SECONDS(15)
#define MAX_IDLE 256

static GMutex lock;
static GCond has_idle;
/* Used in turn, which spreads the load over replicas and finds the dead ones. */
static GQueue idle;

static void put_back(Stream *connection)
{
    SCOPE_LOCK(&lock);
    g_queue_push_tail(&idle, connection);
    if (idle.length > MAX_IDLE)
        stream_free(g_queue_pop_head(&idle));
    g_cond_signal(&has_idle);
}

void api_link_add(int fd)
{
    put_back(stream_new(fd));
}

static Stream *take(Deadline deadline)
{
    SCOPE_LOCK(&lock);
    while (idle.length == 0 && g_cond_wait_until(&has_idle, &lock, deadline))
        ;
    return g_queue_pop_head(&idle);
}

static json_t *call(const char *method, json_t *params, Deadline patience, Stream **ret_connection,
                    GError **error)
{
    auto_json json_t *owned = params;
    Deadline last_try = patience + CALL_TIMEOUT;
    while (deadline_poll_ms(last_try) > 0) {
        g_autoptr(Stream) connection = take(patience);
        if (!connection)
            break;
        g_autoptr(GError) cause = NULL;
        json_t *result =
            rpc_call(connection, &(RpcRequest){method, owned, deadline_in(CALL_TIMEOUT)}, &cause);
        patience = deadline_in(WAIT_TIMEOUT);
        if (rpc_error_is_broken(cause))
            continue;
        if (result && ret_connection)
            *ret_connection = g_steal_pointer(&connection);
        else
            put_back(g_steal_pointer(&connection));
        if (cause)
            g_propagate_error(error, g_steal_pointer(&cause));
        return result;
    }
    error_set(error, ERROR_UNAVAILABLE, "the api cannot be reached");
    return NULL;
}

json_t *api_link_take(GMutex *turn, const char *method, json_t *params, Stream **ret_connection,
                      GError **error)
{
    /* From before the turn, or with no api the waits of a queue would add up. */
    Deadline patience = deadline_in(WAIT_TIMEOUT);
    SCOPE_LOCK(turn);
    return call(method, params, patience, ret_connection, error);
}

json_t *api_link_call(GMutex *turn, const char *method, json_t *params, GError **error)
{
    return api_link_take(turn, method, params, NULL, error);
}
