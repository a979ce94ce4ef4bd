/* What we keep of a sandbox that was made through this API, beside the core's row. */
#pragma once

#include "api/call.h"

typedef struct {
    json_t *row, *tokens; /* own what the strings point to */
    const char *id;       /* E2B's */
    const char *envd_token, *traffic_token;
    /* As the client gave them: {templateID, [allowInternetAccess], [network]}. */
    json_t *settings;
    Sandbox *core;
} E2bSandbox;

void e2b_sandbox_free(E2bSandbox *sandbox);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(E2bSandbox, e2b_sandbox_free)

char *e2b_id_new(void);
bool e2b_id_is_valid(const char *id);

bool e2b_check_settings(const json_t *settings, GError **error);
/* Makes its tokens. */
bool e2b_sandbox_insert(const char *id, const char *sandbox_id, const json_t *settings,
                        GError **error);
bool e2b_sandbox_store_settings(const E2bSandbox *sandbox, GError **error);
/* Our id for it, also once it has been deleted; empty if there is none. */
char *e2b_core_id(const char *id, GError **error);
/* Of any organization. One that is gone, or going, is ERROR_NOT_FOUND. */
E2bSandbox *e2b_sandbox_load(const char *id, GError **error);
/* The caller's that {id} names. */
E2bSandbox *e2b_sandbox_of(const ApiCall *call, GError **error);
/* The one whose envd token `accepts` takes, or ERROR_NOT_FOUND. */
E2bSandbox *e2b_sandbox_search(bool (*accepts)(const char *token, void *data), void *data,
                               GError **error);
/* Shows `visit` the caller's, without tokens, until it returns false. It starts after the one with
 * our id `after_id`, unless that is NULL. */
bool e2b_sandbox_each(const Caller *caller, const char *after_id, bool is_oldest_first,
                      bool (*visit)(const E2bSandbox *sandbox, void *data), void *data,
                      GError **error);

/* As the client sees it: running, or else paused. */
bool e2b_sandbox_is_running(const E2bSandbox *sandbox);
/* Whether ports may go without a token, for one who comes the way that `request` did. */
bool e2b_allows_public_ports(const HttpHead *request);
bool e2b_sandbox_is_public(const E2bSandbox *sandbox, const HttpHead *request);

/* E2B_SANDBOX_ID and its kin, but for those that the sandbox's own variables set. They are not
 * stored with those, which a fork or a snapshot would inherit. */
json_t *e2b_sandbox_identity_variables(const E2bSandbox *sandbox, GError **error);

/* E2B's Sandbox, with the tokens; and its Detail, without them. */
json_t *e2b_sandbox_to_json(const E2bSandbox *sandbox, const HttpExchange *exchange);
json_t *e2b_sandbox_to_detail(const E2bSandbox *sandbox);
