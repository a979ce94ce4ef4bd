/* A rule that sets headers, query parameters or form fields on requests to one host.
 *
 * Rule:    {rule_id, destination: {exact_host, port=443, [path_prefix]},
 *           credential_header_bindings: [Binding], [supported_http_methods]}
 *   With no methods listed, it applies to all but TRACE.
 * Binding: {<place>, <value>, [value_format], [username], [placeholder_env]}
 *   <place>          header_name, query_parameter or form_field; the last needs a path_prefix
 *   <value>          credential_reference_id, credential_name, or value_parts: a list of {text},
 *                    {credential_reference_id} and {credential_name}, joined in order
 *   value_format     raw (the default), bearer, or basic: `username` and the value as password
 *   placeholder_env  a variable that the sandbox's commands get, set to a placeholder */
#pragma once

#include "base/json.h"

#define CREDENTIAL_NAME_MAX_LENGTH 128
#define CREDENTIAL_VALUE_MAX_SIZE 8192
#define CREDENTIAL_RULE_MAX_BINDINGS 16
#define CREDENTIAL_BINDING_MAX_PARTS 16

typedef enum {
    VALUE_PART_TEXT,
    VALUE_PART_CREDENTIAL_ID,
    VALUE_PART_CREDENTIAL_NAME,
} ValuePartKind;

typedef struct {
    ValuePartKind kind;
    const char *text; /* the literal text, the id or the name */
} ValuePart;

typedef enum {
    VALUE_FORMAT_RAW,
    VALUE_FORMAT_BEARER,
    VALUE_FORMAT_BASIC,
} ValueFormat;

typedef enum {
    BINDING_HEADER,
    BINDING_QUERY,
    BINDING_FORM,
} BindingPlace;

typedef struct {
    BindingPlace place;
    const char *name; /* a header's is in lower case */
    ValuePart parts[CREDENTIAL_BINDING_MAX_PARTS];
    size_t part_count;
    ValueFormat format;
    const char *username;        /* for basic; "x-access-token" unless given */
    const char *placeholder_env; /* may be NULL */
} HeaderBinding;

typedef struct {
    json_t *json; /* the rule in its normal form, which owns the strings below */
    const char *id;
    const char *host;
    int port;
    const char *path_prefix; /* may be NULL */
    json_t *methods;         /* may be NULL */
    HeaderBinding *bindings;
    size_t binding_count;
} CredentialRule;

CredentialRule *credential_rule_from_json(const json_t *json, GError **error);
void credential_rule_free(CredentialRule *rule);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CredentialRule, credential_rule_free)

/* 1 to 128 letters, digits, `_`, `-` and `.`. */
bool credential_name_is_valid(const char *name);
/* Fit for a header: 1 to 8192 bytes, no control character, and no space at either end. */
bool credential_value_is_valid(const char *value);

/* "text", "credential_reference_id" or "credential_name". */
const char *value_part_member(ValuePartKind kind);
/* Reads the one of those members that `object` has. The text is borrowed. */
bool value_part_from_json(const json_t *object, ValuePart *ret, GError **error);

/* Whether a request to the rule's host and port gets its headers. A target that servers could
 * read as another path gets none. */
bool credential_rule_applies(const CredentialRule *rule, const char *method, const char *target);
/* True if both set the same header, parameter or field. */
bool bindings_collide(const HeaderBinding *one, const HeaderBinding *other);
bool credential_rule_uses(const CredentialRule *rule, const ValuePart *credential);
