#include "api/e2b/front.h"
#include "api/ports/preview.h"
#include "api/router.h"

extern const Route action_routes[];
extern const Route annotation_routes[];
extern const Route approval_routes[];
extern const Route audit_routes[];
extern const Route build_routes[];
extern const Route command_routes[];
extern const Route console_routes[];
extern const Route credential_routes[];
extern const Route data_plane_routes[];
extern const Route exec_routes[];
extern const Route file_change_routes[];
extern const Route file_stream_routes[];
extern const Route file_verb_routes[];
extern const Route desktop_routes[];
extern const Route folder_routes[];
extern const Route ssh_routes[];
extern const Route key_routes[];
extern const Route mcp_routes[];
extern const Route monitoring_routes[];
extern const Route network_history_routes[];
extern const Route network_routes[];
extern const Route node_routes[];
extern const Route operation_routes[];
extern const Route organization_routes[];
extern const Route pool_routes[];
extern const Route port_routes[];
extern const Route port_session_routes[];
extern const Route process_routes[];
extern const Route sandbox_event_routes[];
extern const Route prometheus_routes[];
extern const Route sandbox_network_routes[];
extern const Route sandbox_routes[];
extern const Route sandbox_service_routes[];
extern const Route service_routes[];
extern const Route session_routes[];
extern const Route sign_in_routes[];
extern const Route snapshot_routes[];
extern const Route template_routes[];
extern const Route volume_file_routes[];
extern const Route volume_routes[];

/* Those that go by Host come first, so that a guest's host name never reaches an API. What none
 * takes is for the native routes. */
const FrontEnd front_ends[] = {
    e2b_traffic_dispatch,
    preview_dispatch,
    e2b_rest_dispatch,
    NULL,
};

// clang-format off
const Route *const route_tables[] = {
    command_routes,
    data_plane_routes,
    exec_routes,
    file_change_routes,
    file_stream_routes,
    file_verb_routes,
    desktop_routes,
    folder_routes,
    ssh_routes,
    process_routes,
    session_routes,
    sandbox_event_routes,
    sandbox_network_routes,
    sandbox_service_routes,
    sandbox_routes,
    node_routes,
    operation_routes,
    pool_routes,
    port_routes,
    port_session_routes,
    audit_routes,
    console_routes,
    credential_routes,
    network_routes,
    network_history_routes,
    annotation_routes,
    approval_routes,
    key_routes,
    organization_routes,
    prometheus_routes,
    mcp_routes,
    monitoring_routes,
    service_routes,
    sign_in_routes,
    snapshot_routes,
    template_routes,
    volume_file_routes,
    volume_routes,
    build_routes,
    action_routes, /* last, since it refuses every other :action */
    NULL,
};
// clang-format on
