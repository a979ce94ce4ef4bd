/* Guest paths in JSON. A name may be any bytes but JSON has only text, so each member KEY that
 * holds a path has a twin KEY_base64, for the paths that are not UTF-8 or have control characters.
 */
#pragma once

#include "api/call.h"
#include "control/files/files.h"

/* Exactly one of the two must be given. */
char *api_read_path(const json_t *object, const char *key, GError **error);
/* Sets KEY, and the twin if it is needed. NULL sets KEY to null. */
void api_set_path(json_t *object, const char *key, const char *path);
/* An optional array of at most `max_count` strings; empty if it is absent. */
char **api_read_strings(const json_t *object, const char *key, size_t max_count, GError **error);

json_t *api_file_to_json(const FileInfo *info);
/* The place that the call's {sandbox_id} and the body's `user` name, without a path. */
bool api_file_place(const ApiCall *call, FilePlace *ret, GError **error);
/* For a response that carries a guest's bytes: a browser must not run them as the API's origin. */
void api_confine_response(ApiCall *call);
