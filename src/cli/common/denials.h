#pragma once

#include "client/client.h"

/* Notes what the sandbox was denied, with the option that would allow each. */
void denials_report(Client *client, const char *sandbox_id);
/* The host or address of an audit record, with its port if it has one. */
char *denials_destination_of(const json_t *record);
