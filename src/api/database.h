/* Which database the api uses, and the two secrets that go with it. One host makes all three in its
 * state directory; replicas are given the same ones. */
#pragma once

#include "base/config.h"

extern const Setting database_settings[];

/* NULL for SQLite. */
const char *database_url(void);
/* As root: checks the settings and reads the master keys. */
bool database_prepare(const char *data_dir, GError **error);
/* As root: *ret_token stays NULL unless --admin-token-file is set. */
bool database_read_admin_token(char **ret_token, GError **error);
/* Opens the store, checks the master keys against it, and joins the other replicas. */
bool database_open(const char *data_dir, GError **error);
/* In its place, for `doctor`: whether that would work. Changes nothing. */
bool database_try(const char *data_dir, GError **error);
/* Copies the SQLite database, which must be the one in use, into the empty one of the URL. */
bool database_move(const char *data_dir, GError **error);
