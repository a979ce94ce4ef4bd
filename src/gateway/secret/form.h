/* The fields of a query, or of a body of the type application/x-www-form-urlencoded. A name matches
 * in every spelling that a server could take for it, and other fields keep their bytes. */
#pragma once

#include "http/message.h"

/* The largest form that is read. */
#define FORM_MAX_SIZE 65536

/* By its head, it is a POST of a form that is not compressed. */
bool form_is_announced(const HttpHead *request);
/* Whether `name`, as parameters_parse gives it, stands for `wanted`. */
bool form_name_is(const char *name, const char *wanted);

/* Drops the fields of that name, and adds one unless `value` is NULL. */
void form_set_in_query(HttpHead *request, const char *name, const char *value);
/* The same for a body that has all come, and of which none has been taken. */
void form_set_in_body(HttpMessage *request, const char *name, const char *value);
