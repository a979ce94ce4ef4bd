/* The CLI's connection to the native API. A Client serves one thread at a time. */
#pragma once

#include "client/transport.h"
#include "http/sse.h"

typedef struct Client Client;

/* From SPACE_API_URL and SPACE_API_TOKEN, the user's login, or the local daemon's state directory.
 */
Client *client_new(GError **error);
Client *client_new_for(const char *url, const char *token, GError **error);
/* True if the server answers and takes the key. */
bool client_check(Client *client, GError **error);
Client *client_copy(const Client *client);
void client_free(Client *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Client, client_free)
/* Without a last slash. */
const char *client_url(const Client *client);
const char *client_key(const Client *client);
bool client_has_reached_server(const Client *client);

/* The JSON of a 2xx response; JSON null if it has none. A refusal becomes an error with the
 * server's message and details. A server that cannot be reached is ERROR_UNAVAILABLE; one that
 * breaks off, ERROR_CLOSED. Requests that stream nothing ride out a restart of the server. */
json_t *client_send(Client *client, const ClientRequest *request, GError **error);
json_t *client_call(Client *client, const char *method, const char *path, const json_t *body,
                    GError **error);
/* The same, for when only success matters. */
bool client_do(Client *client, const char *method, const char *path, const json_t *body,
               GError **error);
/* Asks for server-sent events, and gives each to `handle` until the stream ends. The request may
 * have one header of its own. */
bool client_read_events(Client *client, ClientRequest request, SseHandler handle, void *data,
                        GError **error);
json_t *client_get_sandbox(Client *client, const char *id, GError **error);
/* The items of every page. */
json_t *client_list(Client *client, const char *path, GError **error);

/* `format` with each %s replaced by the percent-encoded argument. */
char *client_path(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Sets the error from a status and a NUL-terminated body in either envelope. Returns false. */
bool client_fail_response(long status, const char *body, size_t size, GError **error);
/* True if trying again may help. */
bool client_error_is_passing(const GError *error);
