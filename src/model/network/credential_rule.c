#include "model/network/credential_rule.h"

#include "base/id.h"
#include "model/network/host_name.h"
#include "model/network/override.h"
#include "model/network/path.h"

#include <string.h>

#define RULE_ID_MAX_LENGTH 128
#define HEADER_NAME_MAX_LENGTH 128
#define PATH_PREFIX_MAX_SIZE 2048
#define MAX_DECODINGS 4
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define WORD UPPER_CASE "abcdefghijklmnopqrstuvwxyz0123456789_"
#define MEMBERS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *const part_members[] = {
    [VALUE_PART_TEXT] = "text",
    [VALUE_PART_CREDENTIAL_ID] = "credential_reference_id",
    [VALUE_PART_CREDENTIAL_NAME] = "credential_name",
    NULL,
};

static const char *const place_members[] = {
    [BINDING_HEADER] = "header_name",
    [BINDING_QUERY] = "query_parameter",
    [BINDING_FORM] = "form_field",
};

static const char *const format_names[] = {
    [VALUE_FORMAT_RAW] = "raw",
    [VALUE_FORMAT_BEARER] = "bearer",
    [VALUE_FORMAT_BASIC] = "basic",
};

static const char *const reserved_headers[] = {
    "accept-encoding",
    "connection",
    "content-length",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "sec-websocket-extensions",
    "space-credential",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    NULL,
};

static bool is_made_of(const char *text, const char *characters, size_t max_length)
{
    size_t length = strspn(text, characters);
    return length > 0 && length <= max_length && text[length] == '\0';
}

static bool has_control(const char *text)
{
    for (; *text; text++)
        if (g_ascii_iscntrl(*text))
            return true;
    return false;
}

bool credential_name_is_valid(const char *name)
{
    return is_made_of(name, WORD "-.", CREDENTIAL_NAME_MAX_LENGTH);
}

bool credential_value_is_valid(const char *value)
{
    size_t size = strlen(value);
    return size > 0 && size <= CREDENTIAL_VALUE_MAX_SIZE && !has_control(value) &&
           value[0] != ' ' && value[size - 1] != ' ';
}

const char *value_part_member(ValuePartKind kind)
{
    return part_members[kind];
}

static bool check_part(const ValuePart *part, GError **error)
{
    if (part->kind == VALUE_PART_CREDENTIAL_ID && !id_is_valid(part->text, ""))
        return fail(error, ERROR_INVALID, "`credential_reference_id` must be a lower-case UUID");
    if (part->kind == VALUE_PART_CREDENTIAL_NAME && !credential_name_is_valid(part->text))
        return fail(error, ERROR_INVALID,
                    "`credential_name` must be 1 to 128 letters, digits, `_`, `-` and `.`");
    if (strlen(part->text) > CREDENTIAL_VALUE_MAX_SIZE || has_control(part->text))
        return fail(error, ERROR_INVALID, "`text` must be at most %d bytes, on one line",
                    CREDENTIAL_VALUE_MAX_SIZE);
    return true;
}

bool value_part_from_json(const json_t *object, ValuePart *ret, GError **error)
{
    int count = 0;
    for (ValuePartKind kind = VALUE_PART_TEXT; part_members[kind]; kind++) {
        const char *text = NULL;
        if (!json_read_string(object, part_members[kind], JSON_OPTIONAL, &text, error))
            return false;
        if (text) {
            *ret = (ValuePart){kind, text};
            count++;
        }
    }
    if (count != 1)
        return fail(error, ERROR_SHAPE,
                    "a value needs exactly one source, such as `credential_reference_id` or "
                    "`credential_name`");
    return check_part(ret, error);
}

static bool read_parts(HeaderBinding *binding, const json_t *json, GError **error)
{
    json_t *parts = NULL;
    if (!json_read_array(json, "value_parts", JSON_OPTIONAL, &parts, error))
        return false;
    binding->part_count = parts ? json_array_size(parts) : 1;
    if (!parts)
        return value_part_from_json(json, &binding->parts[0], error);
    if (json_get_string(json, "credential_reference_id") ||
        json_get_string(json, "credential_name"))
        return fail(error, ERROR_SHAPE, "give either `value_parts` or a credential");
    if (binding->part_count == 0 || binding->part_count > CREDENTIAL_BINDING_MAX_PARTS)
        return fail(error, ERROR_INVALID, "`value_parts` must have 1 to %d parts",
                    CREDENTIAL_BINDING_MAX_PARTS);
    for (size_t i = 0; i < binding->part_count; i++)
        if (!json_check_members(json_array_get(parts, i), part_members, error) ||
            !value_part_from_json(json_array_get(parts, i), &binding->parts[i], error))
            return false;
    return true;
}

static bool read_format(HeaderBinding *binding, const json_t *json, GError **error)
{
    const char *name = format_names[VALUE_FORMAT_RAW];
    if (!json_read_string(json, "value_format", JSON_OPTIONAL, &name, error) ||
        !json_read_string(json, "username", JSON_OPTIONAL, &binding->username, error))
        return false;
    while (!g_str_equal(format_names[binding->format], name))
        if (binding->format++ == VALUE_FORMAT_BASIC)
            return fail(error, ERROR_INVALID, "`value_format` must be raw, bearer or basic");
    if (!binding->username)
        binding->username = "x-access-token";
    else if (binding->format != VALUE_FORMAT_BASIC)
        return fail(error, ERROR_INVALID, "`username` needs the `value_format` basic");
    return (strlen(binding->username) <= CREDENTIAL_NAME_MAX_LENGTH &&
            !strchr(binding->username, ':') && !has_control(binding->username)) ||
           fail(error, ERROR_INVALID, "`username` must be at most 128 bytes, with no colon");
}

/* Sets a member to its normal form, and returns the string as the object holds it. */
static const char *keep_string(json_t *object, const char *key, const char *value)
{
    json_object_set_new(object, key, json_string(value));
    return json_get_string(object, key);
}

static bool read_header_name(HeaderBinding *binding, json_t *json, GError **error)
{
    const char *given = binding->name;
    if (!is_made_of(given, WORD "!#$%&'*+-.^`|~", HEADER_NAME_MAX_LENGTH))
        return fail(error, ERROR_INVALID, "`%.64s` is not a header name", given);
    g_autofree char *name = g_ascii_strdown(given, -1);
    if (g_strv_contains(reserved_headers, name) || g_str_has_prefix(name, "x-space-"))
        return fail(error, ERROR_INVALID, "the header `%s` cannot be set", name);
    binding->name = keep_string(json, "header_name", name);
    return true;
}

static bool read_place(HeaderBinding *binding, json_t *json, GError **error)
{
    int count = 0;
    for (BindingPlace place = BINDING_HEADER; place <= BINDING_FORM; place++) {
        const char *name = NULL;
        if (!json_read_string(json, place_members[place], JSON_OPTIONAL, &name, error))
            return false;
        if (name) {
            binding->place = place;
            binding->name = name;
            count++;
        }
    }
    if (count != 1)
        return fail(error, ERROR_SHAPE,
                    "a binding needs exactly one of `header_name`, `query_parameter` and "
                    "`form_field`");
    if (binding->place == BINDING_HEADER)
        return read_header_name(binding, json, error);
    return is_made_of(binding->name, WORD "$-.", HEADER_NAME_MAX_LENGTH) ||
           fail(error, ERROR_INVALID, "`%s` must be 1 to %d letters, digits and `_$-.`",
                place_members[binding->place], HEADER_NAME_MAX_LENGTH);
}

bool bindings_collide(const HeaderBinding *one, const HeaderBinding *other)
{
    return one->place == other->place && g_ascii_strcasecmp(one->name, other->name) == 0;
}

static bool read_binding(HeaderBinding *binding, json_t *json, GError **error)
{
    if (!json_check_members(json,
                            MEMBERS("header_name", "query_parameter", "form_field",
                                    "credential_reference_id", "credential_name", "value_parts",
                                    "value_format", "username", "placeholder_env"),
                            error) ||
        !read_place(binding, json, error) || !read_parts(binding, json, error) ||
        !read_format(binding, json, error) ||
        !json_read_string(json, "placeholder_env", JSON_OPTIONAL, &binding->placeholder_env, error))
        return false;
    const char *variable = binding->placeholder_env;
    return !variable ||
           (is_made_of(variable, WORD, CREDENTIAL_NAME_MAX_LENGTH) &&
            !g_ascii_isdigit(variable[0])) ||
           fail(error, ERROR_INVALID, "`placeholder_env` must be the name of a variable");
}

static bool read_bindings(CredentialRule *rule, GError **error)
{
    json_t *list = NULL;
    if (!json_read_array(rule->json, "credential_header_bindings", JSON_REQUIRED, &list, error))
        return false;
    rule->binding_count = json_array_size(list);
    if (rule->binding_count == 0 || rule->binding_count > CREDENTIAL_RULE_MAX_BINDINGS)
        return fail(error, ERROR_INVALID, "`credential_header_bindings` must have 1 to %d entries",
                    CREDENTIAL_RULE_MAX_BINDINGS);
    rule->bindings = g_new0(HeaderBinding, rule->binding_count);
    for (size_t i = 0; i < rule->binding_count; i++) {
        if (!read_binding(&rule->bindings[i], json_array_get(list, i), error))
            return false;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (bindings_collide(&rule->bindings[earlier], &rule->bindings[i]))
                return fail(error, ERROR_INVALID, "`%s` is bound twice", rule->bindings[i].name);
    }
    return true;
}

/* Some servers take a backslash for a slash, and drop what follows a semicolon in a segment. */
static bool has_dot_segment(const char *path)
{
    for (const char *at = path; (at = strpbrk(at, "/\\"));) {
        size_t dots = strspn(++at, ".");
        if ((dots == 1 || dots == 2) && strchr("/\\;?#", at[dots]))
            return true;
    }
    return false;
}

/* Takes a character or an escape, and returns the byte that it stands for. */
static char take_decoded(const char **at)
{
    const char *text = *at;
    bool is_escape = text[0] == '%' && g_ascii_isxdigit(text[1]) && g_ascii_isxdigit(text[2]);
    *at += is_escape ? 3 : 1;
    return (char)(is_escape ? g_ascii_xdigit_value(text[1]) * 16 + g_ascii_xdigit_value(text[2])
                            : text[0]);
}

/* Each proxy on the way to a server may decode a path once more. */
static bool may_have_dot_segment(const char *path)
{
    g_autofree char *text = g_strdup(path);
    for (int i = 0; i <= MAX_DECODINGS; i++) {
        const char *in = text;
        char *out = text;
        while (*in)
            if ((*out++ = take_decoded(&in)) == '\0')
                return true;
        if (out == in)
            return has_dot_segment(text);
        *out = '\0';
    }
    return true;
}

static bool is_plain_path(const char *path)
{
    return path[0] == '/' && !strpbrk(path, "\\?#") && !strstr(path, "//") &&
           !may_have_dot_segment(path);
}

static bool read_destination(CredentialRule *rule, GError **error)
{
    json_t *json = NULL;
    const char *given = NULL;
    int64_t port = 443;
    if (!json_read_object(rule->json, "destination", JSON_REQUIRED, &json, error) ||
        !json_check_members(json, MEMBERS("exact_host", "port", "path_prefix"), error) ||
        !json_read_string(json, "exact_host", JSON_REQUIRED, &given, error) ||
        !json_read_int(json, "port", JSON_OPTIONAL, 1, UINT16_MAX, &port, error) ||
        !json_read_string(json, "path_prefix", JSON_OPTIONAL, &rule->path_prefix, error))
        return false;
    g_autofree char *host = host_name_normalize(given, strlen(given), error);
    if (!host)
        return false;
    if (port == 80)
        return fail(error, ERROR_INVALID, "credentials are sent only over TLS, so not to port 80");
    rule->host = keep_string(json, "exact_host", host);
    rule->port = (int)port;
    json_object_set_new(json, "port", json_integer(port));
    return !rule->path_prefix ||
           (strlen(rule->path_prefix) <= PATH_PREFIX_MAX_SIZE && is_plain_path(rule->path_prefix) &&
            !has_control(rule->path_prefix)) ||
           fail(error, ERROR_INVALID,
                "`path_prefix` must start with `/`, be at most %d bytes, and have no `\\`, `?`, "
                "`#`, `//` or dot segment",
                PATH_PREFIX_MAX_SIZE);
}

/* These make a server send the request back, or on to another. */
static bool is_unsafe_method(const char *method)
{
    return g_ascii_strcasecmp(method, "TRACE") == 0 || g_ascii_strcasecmp(method, "TRACK") == 0 ||
           g_ascii_strcasecmp(method, "CONNECT") == 0;
}

static bool read_methods(CredentialRule *rule, GError **error)
{
    if (!json_read_array(rule->json, "supported_http_methods", JSON_OPTIONAL, &rule->methods,
                         error))
        return false;
    if (rule->methods && json_array_size(rule->methods) == 0)
        return fail(error, ERROR_INVALID,
                    "`supported_http_methods` is empty: leave it out to cover every method");
    for (size_t i = 0; i < json_array_size(rule->methods); i++) {
        const char *method = json_string_value(json_array_get(rule->methods, i));
        if (!method || !is_made_of(method, UPPER_CASE "-", METHOD_MAX_LENGTH) ||
            is_unsafe_method(method))
            return fail(error, ERROR_INVALID,
                        "`supported_http_methods` must hold methods in upper case, and not TRACE, "
                        "TRACK or CONNECT");
    }
    return true;
}

static bool read_id(CredentialRule *rule, GError **error)
{
    return json_read_string(rule->json, "rule_id", JSON_REQUIRED, &rule->id, error) &&
           ((rule->id[0] && strlen(rule->id) <= RULE_ID_MAX_LENGTH && !has_control(rule->id)) ||
            fail(error, ERROR_INVALID, "`rule_id` must be 1 to %d bytes, on one line",
                 RULE_ID_MAX_LENGTH));
}

/* Any other form of the host could store the field, or show it to somebody. */
static bool check_forms(const CredentialRule *rule, GError **error)
{
    for (size_t i = 0; !rule->path_prefix && i < rule->binding_count; i++)
        if (rule->bindings[i].place == BINDING_FORM)
            return fail(error, ERROR_INVALID,
                        "a secret for a form needs the form's path: give `path_prefix`, or "
                        "NAME@HOST/PATH");
    return true;
}

CredentialRule *credential_rule_from_json(const json_t *json, GError **error)
{
    g_autoptr(CredentialRule) rule = g_new0(CredentialRule, 1);
    rule->json = json_deep_copy(json);
    return json_check_members(json,
                              MEMBERS("rule_id", "destination", "credential_header_bindings",
                                      "supported_http_methods"),
                              error) &&
                   read_id(rule, error) && read_destination(rule, error) &&
                   read_bindings(rule, error) && check_forms(rule, error) &&
                   read_methods(rule, error)
               ? g_steal_pointer(&rule)
               : NULL;
}

void credential_rule_free(CredentialRule *rule)
{
    if (!rule)
        return;
    json_decref(rule->json);
    g_free(rule->bindings);
    g_free(rule);
}

static bool has_method(const CredentialRule *rule, const char *method)
{
    for (size_t i = 0; i < json_array_size(rule->methods); i++)
        if (g_str_equal(json_string_value(json_array_get(rule->methods, i)), method))
            return true;
    return !rule->methods && !is_unsafe_method(method);
}

/* An override in the query counts too. One in a header is removed before the secret is added. */
static bool has_methods(const CredentialRule *rule, const char *method, const char *target)
{
    RequestMethods methods;
    request_methods_init(&methods, &(EgressRequest){method, target});
    for (size_t i = 1; i < methods.count; i++)
        if (!has_method(rule, methods.names[i]))
            return false;
    return has_method(rule, method) && !(rule->methods && methods.is_unclear);
}

/* An escape equals its character. But servers differ over an escaped slash, so that may stand for a
 * plain one only where the prefix ends: npm writes a package of @scope as @scope%2fname. */
static bool is_under(const char *path, const char *prefix)
{
    while (*prefix && !g_str_equal(prefix, "/"))
        if (!*path || (*path == '/') != (*prefix == '/') ||
            take_decoded(&path) != take_decoded(&prefix))
            return false;
    return *path ? take_decoded(&path) == '/' : !*prefix;
}

bool credential_rule_applies(const CredentialRule *rule, const char *method, const char *target)
{
    if (!has_methods(rule, method, target) || target[0] != '/')
        return false;
    g_autofree char *path = g_strndup(target, strcspn(target, "?"));
    if (!rule->path_prefix) {
        g_autofree char *decoded = g_uri_unescape_string(path, NULL);
        return decoded && !may_have_dot_segment(path);
    }
    g_auto(PathReadings) readings;
    path_readings_init(&readings, path);
    return readings.items[0].text && is_plain_path(path) && is_under(path, rule->path_prefix);
}

bool credential_rule_uses(const CredentialRule *rule, const ValuePart *credential)
{
    for (size_t i = 0; i < rule->binding_count; i++)
        for (size_t j = 0; j < rule->bindings[i].part_count; j++) {
            const ValuePart *part = &rule->bindings[i].parts[j];
            if (part->kind == credential->kind && g_str_equal(part->text, credential->text))
                return true;
        }
    return false;
}
