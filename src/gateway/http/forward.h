/* Takes one request from its head to the end of its response. The stages are, in order:
 *
 *   check_host   the request names the host that its connection was decided for
 *   admit        the policy allows it
 *   read_form    a form that gets a secret, or that asks for a token, has all come
 *   connect      it has a connection to a server that has proved its name
 *   inject       it has its secrets, and their use is recorded
 *   relay        both bodies stream; the reply is masked if the connection has carried a secret
 *
 * Any stage may end it with an answer of the gateway's own. These always hold:
 *   - Nothing is dialled for a request before `admit` is done, and none is sent before `relay`.
 *   - A secret is fetched only after `connect`.
 *   - After a change of rules, forward_review runs before any more of the request is sent. */
#pragma once

#include "gateway/http/admit.h"
#include "gateway/http/pool.h"
#include "gateway/secret/echo.h"
#include "gateway/secret/inject.h"

/* For a connection's first request, and for each head from its first byte. */
#define FORWARD_HEAD_TIMEOUT SECONDS(20)
/* For a connection with no request. */
#define FORWARD_KEEP_ALIVE_TIMEOUT SECONDS(120)

/* What the requests of one connection share. */
typedef struct {
    Pool pool;
    bool has_fixed_name;   /* by the TLS handshake, or by the first request of HTTP/2 */
    char *server_name;     /* which every Host must then be; NULL for an address */
    char *server_and_port; /* the same, with the flow's port */
    Mask *mask;            /* every secret that the connection has carried */
} Forwarder;

/* `is_tls` says that the guest's TLS ends here, so every Host must be the flow's name. */
Forwarder *forwarder_new(Flow *flow, bool is_tls, bool is_http2);
void forwarder_free(Forwarder *forwarder);
/* Secrets that rotate pile up in the mask, so at some point the connection must end. */
bool forwarder_is_spent(const Forwarder *forwarder);

typedef struct Forward Forward;

struct Forward {
    Exchange exchange;

    Forwarder *forwarder;
    Progress (*stage)(Forward *forward); /* NULL once the response is whole, or has failed */
    Admission admission;
    Attempt attempt;
    Injection injection;
    EchoGuard guard;
    HttpProxy hooks;
    int retry_count;
};

/* Takes `request`. With NULL, for a head that is malformed, forward_refuse_malformed must follow.
 */
Forward *forward_new(Forwarder *forwarder, HttpHead *request);
void forward_free(Forward *forward);
void forward_advance(Forward *forward);
/* Cuts the flow if its new rules forbid the request. */
void forward_review(Forward *forward);
/* Answers 504 once nothing has moved for an hour. Returns false if it is too late for that. */
bool forward_check_silence(Forward *forward);
/* Ends it with a 4xx for a head or a body that could not be read, and records that. */
void forward_refuse_malformed(Forward *forward, const GError *error);
