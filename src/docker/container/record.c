#include "docker/container/record.h"

#include "docker/native.h"

#define RECORD_FORMAT 1

typedef struct {
    int64_t format;
    json_t *spec;
    ContainerState state;
    const char *policy_digest;
} Record;

static const Codec state_codec =
    CODEC(ContainerState, FIELD(ContainerState, status), FIELD(ContainerState, name),
          FIELD(ContainerState, ports), FIELD(ContainerState, networks),
          FIELD(ContainerState, started_at), FIELD(ContainerState, finished_at),
          FIELD(ContainerState, exit_code), FIELD(ContainerState, is_oom_killed),
          FIELD(ContainerState, failure));

static const Codec record_codec =
    CODEC(Record, FIELD(Record, format), FIELD(Record, spec),
          FIELD_NESTED(Record, state, "state", &state_codec), FIELD(Record, policy_digest));

static char *sign(const Client *client, const char *sandbox_id, const json_t *record)
{
    g_autofree char *key = g_strconcat("space docker ", sandbox_id, client_key(client), NULL);
    g_autofree char *text = json_dumps(record, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
    return g_compute_hmac_for_string(G_CHECKSUM_SHA256, (guchar *)key, strlen(key), text, -1);
}

bool record_save(Client *client, Container *container, GError **error)
{
    Record record = {RECORD_FORMAT, container->spec->stored, container->state,
                     container->policy_digest};
    json_t *json = codec_encode(&record_codec, &record);
    g_autofree char *signature =
        container->is_unverified ? NULL : sign(client, container->sandbox_id, json);
    return native_do(
        client, "PUT", container->sandbox_id, "/annotations",
        json_pack("{s:{s:o, s:s*}}", "annotations", "docker", json, "docker_signature", signature),
        error);
}

static bool check_record(const Record *record, GError **error)
{
    const ContainerState *state = &record->state;
    if (record->format != RECORD_FORMAT)
        return fail(error, ERROR_INVALID, "another version of space has made its record");
    return (json_is_string(state->name) && json_is_object(state->ports) &&
            json_is_object(state->networks) && state->status >= CONTAINER_CREATED &&
            state->status <= CONTAINER_EXITED) ||
           fail(error, ERROR_INVALID, "its record is damaged");
}

Container *record_load(Client *client, const DockerSettings *settings, const char *sandbox_id,
                       GError **error)
{
    auto_json json_t *answer = native_call(client, "GET", sandbox_id, "/annotations", NULL, error);
    const json_t *annotations = json_object_get(answer, "annotations");
    const json_t *json = json_object_get(annotations, "docker");
    if (answer && !json)
        error_set(error, json_object_size(annotations) ? ERROR_INVALID : ERROR_NOT_FOUND,
                  "it has no record");
    Record record = {0};
    codec_decode(&record_codec, json, &record);
    ContainerSpec *spec = json && check_record(&record, error)
                              ? spec_from_stored(json_incref(record.spec), error)
                              : NULL;
    if (!spec)
        return NULL;
    Container *container = container_new(settings, sandbox_id, spec, "");
    container_state_clear(&container->state);
    container->state = record.state;
    container->state = container_state(container); /* which takes references */
    g_autofree char *signature = sign(client, sandbox_id, json);
    container->is_unverified =
        g_strcmp0(signature, json_get_string(annotations, "docker_signature")) != 0;
    container->policy_digest = container->is_unverified ? NULL : g_strdup(record.policy_digest);
    return container;
}
