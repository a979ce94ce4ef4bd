/* Shorthands for the native API, and the marks by which the adapter knows what it has made. */
#pragma once

#include "docker/call.h"

/* Keys of native metadata. */
#define MARK_ENGINE "docker.engine"
#define MARK_ANONYMOUS "docker.anonymous"
#define MARK_INTERNAL "docker.internal"

#define DOCKER_ID_LENGTH 64
#define DOCKER_SHORT_ID_LENGTH 12

/* Docker's form of a native id. */
char *docker_id_of(const char *native_id);
/* Of RFC 3339 text; 0 for NULL. */
int64_t docker_time_parse(const char *text);
/* For 0, the zero time of Go. */
json_t *docker_time(int64_t time);

/* A client's labels, which may be NULL, with the engine's mark; and `flag` too, unless NULL. */
json_t *native_metadata(const DockerSettings *settings, const json_t *labels, const char *flag);
/* These take an object that has `metadata`. Its labels come without the marks. */
json_t *native_labels(const json_t *object);
bool native_is_ours(const DockerSettings *settings, const json_t *object);
bool native_has_flag(const json_t *object, const char *flag);

/* A request to "/v1/sandboxes/<id><suffix>". Both take `body`, which may be NULL. */
json_t *native_call(Client *client, const char *method, const char *sandbox_id, const char *suffix,
                    json_t *body, GError **error);
bool native_do(Client *client, const char *method, const char *sandbox_id, const char *suffix,
               json_t *body, GError **error);
/* The same for an operation, which it waits for. */
bool native_operate(Client *client, const char *method, const char *sandbox_id, const char *suffix,
                    json_t *body, GError **error);
/* Makes a sandbox, and returns its id once it runs. */
char *native_create(Client *client, const json_t *request, GError **error);

/* A guest's files, as root. A link is not followed. */
json_t *native_stat(Client *client, const char *sandbox_id, const char *path, GError **error);
bool native_mkdir(Client *client, const char *sandbox_id, const char *path, GError **error);
bool native_write(Client *client, const char *sandbox_id, const char *path, const char *text,
                  bool appends, GError **error);
/* The start of a small file, with a NUL after it. */
GString *native_read(Client *client, const char *sandbox_id, const char *path, GError **error);
