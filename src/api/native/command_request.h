/* A command as the native API writes it. */
#pragma once

#include "control/guest/command.h"

typedef struct {
    Command command; /* it points into the JSON */
    bool is_detached;
    json_t *fields; /* the members that it was read from, without the unknown ones */
    const char **arguments;
} CommandRequest;

bool command_request_read(const json_t *json, CommandRequest *request, GError **error);
void command_request_done(CommandRequest *request);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CommandRequest, command_request_done)

/* Reads {cols, rows}. */
bool terminal_size_read(const json_t *json, int64_t *ret_columns, int64_t *ret_rows,
                        GError **error);
