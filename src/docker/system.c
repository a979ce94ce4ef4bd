#include "docker/system.h"

#define MIN_API_VERSION "1.24"

static bool ping(DockerCall *call, G_GNUC_UNUSED GError **error)
{
    http_header_set(call->http->response, "Builder-Version", "1");
    http_header_set(call->http->response, "Swarm", "inactive");
    http_header_set(call->http->response, "Cache-Control", "no-cache, no-store, must-revalidate");
    http_respond(call->http, 200, "text/plain; charset=utf-8", "OK", 2);
    return true;
}

static bool get_version(DockerCall *call, G_GNUC_UNUSED GError **error)
{
    json_t *version = json_pack("{s:s, s:s, s:s, s:s}", "ApiVersion", DOCKER_API_VERSION,
                                "MinAPIVersion", MIN_API_VERSION, "Os", "linux", "Arch", "amd64");
    json_object_update_new(version, json_pack("{s:s, s:{s:s}, s:[{s:s, s:s, s:o}]}", "Version",
                                              DOCKER_ENGINE_VERSION, "Platform", "Name",
                                              "space " SPACE_VERSION, "Components", "Name",
                                              "Engine", "Version", DOCKER_ENGINE_VERSION, "Details",
                                              json_copy(version)));
    return docker_respond(call, 200, version);
}

const DockerRoute docker_system_routes[] = {
    {"GET", "/_ping", ping},
    {"GET", "/version", get_version},
    {0},
};
