/* What the worker, the dialer and a gateway ask of each other on one host, over Channels.
 *
 *   worker --> dialer <--> gateway
 *
 * The worker never reads from a gateway: it connects to one and hands the socket to the dialer. */
#pragma once

/* The descriptors that a gateway starts with. The worker makes them, as that takes privileges. */
enum {
    GATEWAY_FD_LINK = 3, /* listens for the dialer; a new connection replaces the one before */
    GATEWAY_FD_TCP,      /* listens, transparently, for all of the guest's TCP */
    GATEWAY_FD_UDP,      /* gets all of its UDP, with the original destinations */
    GATEWAY_FD_RAW,      /* connected to the guest; sends it IP packets from any address */
    GATEWAY_FD_END,
};
#define GATEWAY_PORT 15001
/* Of the table of names, and of an audit spool. */
#define GATEWAY_MAX_FILE_SIZE ((int64_t)8 << 20)

/* ---- The worker asks the dialer. `gateway` is the worker's name for one process. */

/* {} -> {} and the socket of a Channel for the calls below. This one is an RPC on the dialer's Unix
 * socket, which only root may use. */
#define DIALER_OPEN_CHANNEL "channel.open"
/* {gateway} and a connection to it -> {}. It lasts until the gateway ends. */
#define DIALER_ATTACH "gateway.attach"
/* {gateway, sandbox_id, [policy]} and the sandbox's table of names, a file open for reading and
 * writing -> {}, once the policy is in force. After a failure the gateway must be killed. */
#define DIALER_CONFIGURE "gateway.configure"
/* {gateway} -> as sandbox.network_stats */
#define DIALER_STATS "gateway.stats"
/* {gateway} -> {}, once it has written the repeats that it was still counting. */
#define DIALER_SETTLE "gateway.settle"
/* {} and a connection as egress.attend describes it -> {} */
#define DIALER_SET_API_LINK "api.attend"
/* As egress.flush_audit. */
#define DIALER_FLUSH_AUDIT "audit.flush"
/* As egress.answered. */
#define DIALER_ANSWERED "approval.answered"

/* ---- The dialer asks a gateway. */

/* {policy, site}, the table of names and perhaps a new spool -> {[judges_requests]}
 * A released gateway leaves that out, and refuses a policy or a site with a rule by action. */
#define GATEWAY_CONFIGURE "configure"
/* {} -> the counters of sandbox.network_stats */
#define GATEWAY_STATS "stats"
/* {} -> {} */
#define GATEWAY_SETTLE "settle"

/* ---- A gateway asks the dialer, which checks each call against its own copy of the policy. A
 * denial is ERROR_FORBIDDEN with the details `rule`, `reason` and perhaps `address`. */

/* {[name], [address], port, is_udp, is_unnamed, [is_ssh], is_by_name}, a EgressRoute and how the
 * gateway decided it -> {[address]} and a connected socket. There is no address if a proxy resolved
 * the name. */
#define DIALER_DIAL "dial"
/* {name} -> {addresses}, its IPv4 ones. ERROR_NOT_FOUND if there is no such name. */
#define DIALER_RESOLVE "resolve"
/* {name} -> {network}, as peer.find. */
#define DIALER_FIND_PEER "find_peer"
/* {name, port} -> {network} and a socket that leads to that port of the peer. */
#define DIALER_DIAL_PEER "dial_peer"
/* {name, type} -> {reply_base64}: the resolver's reply to a query of another type. */
#define DIALER_QUERY "query"
/* {name_base64} -> {certificates_base64}: the trusted authorities with that subject. All is DER. */
#define DIALER_FIND_AUTHORITIES "authorities"
/* As authority.issue and secret.lease, without sandbox_id. */
#define DIALER_ISSUE "issue"
#define DIALER_LEASE "lease"
/* As approval.ask and approval.leave, without sandbox_id. With an approval_id that is still
 * pending, the first returns only after some seconds or when there may be news: then ask again. */
#define DIALER_ASK "ask"
#define DIALER_LEAVE "leave"
/* {} -> {} and a new spool. ERROR_QUOTA while too many wait for the api. */
#define DIALER_OPEN_SPOOL "spool"

/* A spool is a header, then a Record (without record_id and sandbox_id) on each line. The header
 * is the dialer's, and ends with the offset up to which the api has the records. A gateway's
 * descriptor holds a shared lock, so a spool that can be locked will get no more. */
#define SPOOL_HEADER_PREFIX "space-audit 1 "
#define SPOOL_HEADER_SIZE 32
