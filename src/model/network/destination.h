/* One entry of an allow, deny or exemption list.
 *
 * JSON: one of {"ip"}, {"cidr"}, {"domain"} or {"wildcard_domain"}, with optional "ports".
 *       A name may also have the members of an ActionRule, and is then "limited".
 * Text: `example.com`, `*.example.com`, `203.0.113.7`, `10.0.0.0/8` or `[2001:db8::1]`, with
 * optional `:port`. */
#pragma once

#include "model/network/action_rule.h"
#include "model/network/address.h"

#define DESTINATION_MAX_PORTS 64
/* For a look-up, which comes before any port is known. */
#define PORT_ANY 0

typedef enum {
    DESTINATION_IP,
    DESTINATION_CIDR,
    DESTINATION_DOMAIN,
    DESTINATION_WILDCARD,
} DestinationKind;

typedef struct {
    DestinationKind kind;
    char *pattern;      /* of the domain kinds; else NULL */
    AddressRange range; /* of the address kinds */
    uint16_t ports[DESTINATION_MAX_PORTS];
    size_t port_count;
    ActionRule *limit; /* NULL: it holds all traffic */
    char *label;       /* of a limited one: its text */
} Destination;

/* What a domain with no ports covers. An address with none always covers all. */
typedef enum {
    UNLISTED_PORTS_WEB, /* 80 and 443: where it grants access */
    UNLISTED_PORTS_ALL,
} UnlistedPorts;

bool port_is_web(int port);

Destination *destination_from_json(const json_t *json, GError **error);
Destination *destination_from_text(const char *text, GError **error);
/* The JSON for HOST[:PORT][/PATH], which holds that path and all below it. Takes `more`, an
 * object of further members, which may be NULL. */
json_t *destination_json_from_place(const char *text, json_t *more, GError **error);
/* The same for HOST[:PORT]/REPOSITORY[:REF[,REF...]]. */
json_t *destination_json_from_push(const char *text, GError **error);
void destination_free(Destination *destination);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Destination, destination_free)
json_t *destination_to_json(const Destination *destination);
/* With several ports or a limit, it is only for people to read. */
char *destination_to_text(const Destination *destination);

bool destination_has_port(const Destination *destination, int port, UnlistedPorts unlisted);
bool destination_has_name(const Destination *destination, const char *name, int port,
                          UnlistedPorts unlisted);
/* For one that grants: whoever may write may read too, so `access: "write"` sets no limit. */
void destination_make_grant(Destination *destination);
/* Whether `outer` has every name or address of `inner`, whatever their ports and limits. */
bool destination_covers_target(const Destination *outer, const Destination *inner);
/* Whether some place and port lie both in `grant` and in `other`, which does not grant. */
bool destinations_overlap(const Destination *grant, const Destination *other);

/* Lists are arrays that own their Destinations. */
GPtrArray *destinations_new(void);
/* Adds the NULL-terminated `texts`, which may be NULL. */
bool destinations_add_texts(GPtrArray *list, char *const *texts, GError **error);
json_t *destinations_to_json(const GPtrArray *list);
/* These return the first entry that matches, or NULL. The second skips the limited ones. */
const Destination *destinations_find_name(const GPtrArray *list, const char *name, int port,
                                          UnlistedPorts unlisted);
const Destination *destinations_find_whole(const GPtrArray *list, const char *name, int port,
                                           UnlistedPorts unlisted);
const Destination *destinations_find_address(const GPtrArray *list, const Address *address,
                                             int port);
/* The first entry that holds a request's action, or one `ref` of it; or NULL. */
const Destination *destinations_find_action(const GPtrArray *list, const char *name, int port,
                                            const Action *action, const char *ref, MatchMode mode);
/* Whether the list grants a GET of that path, for downloads of our own. */
bool destinations_grant_get(const GPtrArray *list, const char *name, int port, const char *path);
/* True if the list matches everything that `inner` does. */
bool destinations_cover(const GPtrArray *list, const Destination *inner, UnlistedPorts unlisted);
