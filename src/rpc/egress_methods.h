/* What the api and a worker's dialer ask of each other, for the sandboxes' gateways.
 *
 * sandbox.create takes a PolicyRevision as `network`; without it the sandbox reaches nothing. The
 * worker keeps it with the sandbox and never in a snapshot. So it holds across pause, suspend,
 * stop, rollback and restarts, and the child of a fork has only what its own create gives it. */
#pragma once

/* {sandbox_id, network} -> {}. From any state. When it returns, the policy is durable and
 * in force, and the flows that it forbids are closed. A revision below the sandbox's is
 * ERROR_CONFLICT. */
#define WORKER_SANDBOX_SET_NETWORK "sandbox.set_network"
/* {sandbox_id} -> {net_gateway_reachable, tcp_active_connections, tcp_total_connections,
 * tcp_denied_connections, udp_active_mappings, bytes_forwarded}, since its gateway started; and
 * [knows_peers], which a released one leaves out. */
#define WORKER_SANDBOX_NETWORK_STATS "sandbox.network_stats"
/* {} -> {}, and a connection on which the roles are reversed: the dialer calls the API_ methods
 * below, and the api answers with rpc_serve_connection. Each api replica keeps a few (4 will do)
 * open to each worker, and replaces one that ends. The dialer takes any idle one, and repeats a
 * call on another if that breaks. With none open, TLS cannot be terminated, no secret is injected,
 * and records wait on the worker's disk. */
#define WORKER_EGRESS_OPEN_API_LINK "egress.attend"
/* {[sandbox_id]} -> {}, once the api has every record of decisions made before this call. */
#define WORKER_EGRESS_FLUSH_AUDIT "egress.flush_audit"
/* {sandbox_id} -> {}. An approval of that sandbox has been answered. */
#define WORKER_EGRESS_ANSWERED "egress.answered"

/* The rule of traffic to a peer. */
#define RULE_NETWORK "network"

/* In these, the dialer vouches for sandbox_id, and the api checks that the sandbox is on that
 * worker. All else began in a gateway: the dialer has checked its form, not its truth. */

/* {sandbox_id, public_key_base64} -> {certificate_base64, lease_ms}
 * The sandbox's intermediate: CA:TRUE with pathlen 0, keyCertSign, a subject and an authority key
 * id, valid from an hour ago until at least a day past the lease. The key is the 65 bytes of an
 * uncompressed P-256 point, and the certificate is DER. A gateway makes its key and asks at its
 * first TLS handshake, so the key is stored nowhere and a create does no certificate work. */
#define API_AUTHORITY_ISSUE "authority.issue"

/* {sandbox_id, host, credential_reference_id | credential_name, [is_check]}
 * -> {credential_reference_id, value, lease_ms}
 * The dialer has checked that a rule of the sandbox's policy names this credential for this host.
 * The api applies scopes and allowed_hosts. The gateway uses the value for lease_ms (5000, say;
 * it takes at most 30000), which bounds how long a rotation or revocation takes. With lease_ms 0
 * it asks for each request: give that for a credential with a rate limit, and count the call.
 * With is_check the value is empty, and nothing is counted.
 * The guest gets the error's message, with
 *   403  for ERROR_NOT_FOUND and ERROR_FORBIDDEN
 *   429  for ERROR_RATE_LIMITED, whose detail retry_after (seconds) becomes Retry-After
 *   503  for all others */
#define API_SECRET_LEASE "secret.lease"

/* {sandbox_id, ticket, [approval_id]} and the members of a Need -> {approval_id, state, wait_ms}
 * It never waits. The ticket is random and stands for one request, and approval_id is what an
 * earlier call for that request gave. The state is pending, approved, rejected or expired, and a
 * pending one expires after wait_ms. ERROR_QUOTA if too many wait. */
#define API_APPROVAL_ASK "approval.ask"
/* {sandbox_id, approval_id, may_return} -> {}. A request no longer waits: its client has gone and
 * may try again, or the policy has decided it. */
#define API_APPROVAL_LEAVE "approval.leave"

/* {sandbox_id, name} -> {network}, the name of one on which a peer of the sandbox answers to that;
 * or ERROR_NOT_FOUND. */
#define API_PEER_FIND "peer.find"
/* The same with `port`. After a success the connection serves this one flow, and the api opens
 * another in its place. The dialer then calls peer.dial on it, {} -> {}, which may have to wake the
 * peer. After that succeeds, it sends one byte, and all that follows is the flow's, both ways. */
#define API_PEER_OPEN "peer.open"
#define API_PEER_DIAL "peer.dial"

/* {records: [Record]} -> {}, once they are durable. At most 1000, in order for each sandbox.
 * The dialer sends a record until this succeeds, so the api skips a record_id that it has. The
 * sandbox may have been deleted by then. Refuse no record: those after it would wait for ever.
 *
 * Record: {record_id, sandbox_id, time, kind, protocol, rule, reason, count,
 *          [host], [address], [port], [detail], [method], [path], [action], [refs],
 *          [credential_reference_id]}
 *   record_id  unique, at most 64 characters
 *   time       microseconds since the epoch
 *   kind       allow, deny, inject or fail (allowed, but the handshake or connection failed)
 *   protocol   dns, tcp, udp, tls, http or https
 *   rule       as in Verdict (model/network/verdict.h), `credential:<rule_id>`, `approval:<id>`,
 *              or RULE_NETWORK, with `:<name>` once it is known which
 *   reason     as in Verdict, or one of those in docs/network.md. Adding host (else address) and
 *              port to the allowlist lifts a denial whose reason is not_allowed.
 *   count      how many equal events, within about a second, the record stands for
 *   host, address, port  the destination; a look-up has no port, and host can be any text when the
 *              reason is bad_name
 *   detail     a sentence for people
 *   method, path  of a request that was denied, may write or needed a credential; no query
 *   action, refs  of the first two, as in a Need (model/network/need.h) */
#define API_AUDIT_APPEND "audit.append"
