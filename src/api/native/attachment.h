/* A client's stream on a session: server-sent events, or the same events as WebSocket messages. A
 * session has one at a time. */
#pragma once

#include "api/call.h"
#include "control/guest/agent.h"
#include "control/guest/session.h"
#include "http/websocket.h"
#include "store/claim.h"

#define NO_EVENT_ID (-1)

typedef struct {
    ApiCall *call;
    const Session *session;
    WebSocket *socket;     /* NULL for server-sent events */
    int64_t last_event_id; /* the client's, or NO_EVENT_ID */
    json_t *preface;       /* an event to send before all others, with status 201; or NULL */

    /* The rest belongs to attachment.c. */
    Subscription *revocation;
    Claim *claim; /* on the session, which takes one client at a time */
    bool has_begun, is_revoked, has_closed;
} Attachment;

/* Reaches the guest, calls attachment_begin, and sends events until there are no more. Before the
 * beginning, a failure is the answer to the request; after it, an `error` event. */
typedef bool (*AttachmentFunc)(Attachment *attachment, GError **error);

/* Takes hold of the session, runs `serve`, and ends the stream. */
bool attachment_run(Attachment *attachment, AttachmentFunc serve, GError **error);
/* Sends the last events: `closed`, after an `error` if there is a `cause`. attachment_run does it
 * unless `serve` has. */
void attachment_close(Attachment *attachment, const GError *cause);
/* Refuses a WebSocket, with an `error` and a close. `code` may be NULL. */
void attachment_refuse(WebSocket *socket, const GError *cause, const char *code);

/* Sends `attached`. */
bool attachment_begin(Attachment *attachment, GError **error);
/* Takes `event`, an object with a `type`. Waits for as long as the client does not read. */
bool attachment_send(Attachment *attachment, json_t *event, int64_t id, GError **error);
/* The same for one line of JSON, which must hold the id itself if a WebSocket is to have it. */
bool attachment_send_text(Attachment *attachment, const char *type, const GString *json, int64_t id,
                          GError **error);

/* A wait that ends when the stream needs care. Its last `watched` entry is free. */
AgentWait attachment_wait(const Attachment *attachment);
/* Call it when such a wait has brought no frame. Keeps the stream alive, or fails because the
 * client has gone (ERROR_CLOSED) or the session is revoked. */
bool attachment_tend(Attachment *attachment, const AgentWait *wait, GError **error);

/* A token in the query is refused, since URLs end up in logs. */
bool attachment_check_query(const HttpHead *request, GError **error);
/* The session that {session_id} names, if the request's headers hold its token: as a bearer token
 * or as a WebSocket subprotocol. */
Session *attachment_authenticate(const ApiCall *call, GError **error);
/* The subprotocol that is a token, or NULL. A browser insists that it be named in the answer. */
char *attachment_token_protocol(const HttpHead *request);
