/* The services that a sandbox should have. Like its policy, the list is no part of a snapshot.
 *
 * - The sandbox's row has the list, sealed, since a command or a variable may hold a secret.
 * - If the sandbox runs, or is on its way there, whoever changes the list also tells the guest.
 * - Each operation that makes the sandbox run ends with services_sync. So the guest catches up with
 *   what changed while it slept, and with what a boot or a rollback has undone. */
#pragma once

#include "control/service/keeper.h"
#include "control/template/template.h"

/* The list for a new sandbox: a fork's parent's; or the release's, and over them `declared`, which
 * is in the native API's form or NULL. With `restarts`, those that run in the release's memory will
 * start anew. JSON null if neither the sandbox nor its guest has had any. */
json_t *services_for_create(const Release *release, const json_t *declared, bool restarts,
                            GError **error);
/* An array, which may be empty. */
json_t *services_of(const Sandbox *sandbox, GError **error);

/* Makes the guest's services those of the list. */
bool services_sync(const Sandbox *sandbox, GError **error);
/* A sandbox that has never had a list is spared that. This gives it an empty one. */
bool services_expect_strays(const char *sandbox_id, GError **error);
/* If a sandbox made from a template has that one's start command, gives that some time to be ready.
 */
void services_await_start(const Sandbox *sandbox);

/* `json` is in the native API's form. If the guest cannot start it, nothing is kept. */
bool service_add(const Sandbox *sandbox, const json_t *json, GError **error);
/* For ORDER_REMOVE the sandbox need not run. What is 0 in `options` is the service's own. */
bool service_order(const Sandbox *sandbox, const char *name, ServiceOrder order,
                   StopOptions options, GError **error);

/* The list, with what the guest says of each. */
typedef struct {
    json_t *services;
    GArray *statuses; /* for keeper_find_status; NULL if the sandbox does not run */
} ServiceReport;

/* Of all, or of the one with this name; `patience` is as keeper_statuses takes it. */
bool services_report(const Sandbox *sandbox, const char *name, int64_t patience, ServiceReport *ret,
                     GError **error);
void service_report_done(ServiceReport *report);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ServiceReport, service_report_done)
/* running, restarting or exited; inactive if the sandbox does not run; else unknown. */
const char *service_report_state(const ServiceReport *report, const char *name);

/* The last `max_size` bytes of its output so far. */
GString *service_output(const Sandbox *sandbox, const char *name, size_t max_size, bool *ret_is_cut,
                        GError **error);
