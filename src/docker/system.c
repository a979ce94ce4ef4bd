#include "docker/system.h"

#include "docker/container/lifecycle.h"
#include "docker/native.h"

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

static json_t *count_containers(const GPtrArray *containers)
{
    int counts[CONTAINER_REMOVED + 1] = {0};
    for (guint i = 0; i < containers->len; i++) {
        g_auto(ContainerState) state = container_state(containers->pdata[i]);
        counts[state.status]++;
    }
    return json_pack("{s:i, s:i, s:i, s:i}", "Containers", (int)containers->len,
                     "ContainersRunning", counts[CONTAINER_RUNNING], "ContainersPaused",
                     counts[CONTAINER_PAUSED], "ContainersStopped",
                     counts[CONTAINER_CREATED] + counts[CONTAINER_EXITED]);
}

/* The hosts are the operator's to see, and may differ; what is said here holds for every guest. */
static bool get_info(DockerCall *call, GError **error)
{
    g_autoptr(GPtrArray) containers = containers_refresh(call, error);
    g_autoptr(GPtrArray) images = containers ? image_list(call->client, NULL, error) : NULL;
    if (!images)
        return false;
    g_autofree char *id = docker_id_of(call->settings->engine);
    json_t *info =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:i, s:o, s:s}", "ID", id, "Name",
                  call->settings->engine, "ServerVersion", DOCKER_ENGINE_VERSION, "OperatingSystem",
                  "space " SPACE_VERSION, "OSType", "linux", "Architecture", "x86_64",
                  "KernelVersion", "6.1 or later", "Driver", "space", "LoggingDriver", "json-file",
                  "Images", (int)images->len, "SystemTime", docker_time(clock_now()),
                  "IndexServerAddress", "https://index.docker.io/v1/");
    json_object_update_new(info, count_containers(containers));
    json_object_update_new(info,
                           json_pack("{s:b, s:b}", "Debug", false, "ExperimentalBuild", false));
    /* "rro" says that a read-only bind is so all the way down, which Inspect asks. */
    json_object_update_new(
        info,
        json_pack("{s:s, s:{s:{s:{s:s}}}, s:{s:s}, s:{s:[s], s:[s, s], s:[s]}, s:b, s:b, s:b}",
                  "DefaultRuntime", "space", "Runtimes", "space", "status",
                  "org.opencontainers.runtime-spec.features", "{\"mountOptions\":[\"rro\"]}",
                  "Swarm", "LocalNodeState", "inactive", "Plugins", "Volume", "local", "Network",
                  "bridge", "null", "Log", "json-file", "MemoryLimit", true, "CpuCfsQuota", true,
                  "LiveRestoreEnabled", true));
    return docker_respond(call, 200, info);
}

/* Clients that tidy up leave a swarm, and expect this if there is none. */
static bool refuse_swarm(DockerCall *call, G_GNUC_UNUSED GError **error)
{
    return docker_respond(
        call, 503,
        json_pack("{s:s}", "message", "This node is not part of a swarm: space has none"));
}

const DockerRoute docker_system_routes[] = {
    {"GET", "/_ping", ping},         {"GET", "/version", get_version},   {"GET", "/info", get_info},
    {"GET", "/swarm", refuse_swarm}, {"POST", "/swarm/*", refuse_swarm}, {0},
};
