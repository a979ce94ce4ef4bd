#include "api/database.h"

#include "base/file.h"
#include "control/seal/seal.h"
#include "store/replica.h"
#include "store/store.h"

#include <string.h>

#define TOKEN_FILE_MAX 4096
#define TOKEN_PREFIX "e2b_"
#define TOKEN_DIGITS_MIN 32

static const char *url, *master_key_file, *admin_token_file;

const Setting database_settings[] = {
    {"database", SETTING_STRING, &url,
     "A postgresql:// URL, which replicas share (default: SQLite in the state directory)"},
    {"master-key-file", SETTING_STRING, &master_key_file,
     "The keys that encrypt secrets in the database (default: master.key, made beside it)"},
    {"admin-token-file", SETTING_STRING, &admin_token_file,
     "The first API key (default: admin.token, made in the state directory)"},
    {0},
};

const char *database_url(void)
{
    return url;
}

static bool check_files(const char *data_dir, GError **error)
{
    g_autofree char *path = path_join(data_dir, "space.db");
    g_autofree char *moved_path = path_join(data_dir, "space.db.migrated");
    if (url && file_exists(path))
        return fail_setting(error, "database",
                            "%s would be left behind; `space migrate` moves it to PostgreSQL",
                            path);
    return url || file_exists(path) || !file_exists(moved_path) ||
           fail(error, ERROR_PRECONDITION,
                "the data has moved to PostgreSQL, so --database is needed");
}

bool database_prepare(const char *data_dir, GError **error)
{
    if (url && !store_check_url(url, error))
        return config_blame(error, "database");
    if (url && !(master_key_file && admin_token_file))
        return fail_setting(
            error, "database",
            "--database needs --master-key-file and --admin-token-file, with the same "
            "contents on every replica");
    if (master_key_file && !seal_load_keys(master_key_file, error))
        return config_blame(error, "master-key-file");
    g_autofree char *token = NULL;
    return (database_read_admin_token(&token, error) || config_blame(error, "admin-token-file")) &&
           check_files(data_dir, error);
}

bool database_read_admin_token(char **ret_token, GError **error)
{
    if (!admin_token_file)
        return true;
    g_autofree char *text = file_read(admin_token_file, TOKEN_FILE_MAX, NULL, error);
    if (!text)
        return false;
    g_autofree char *token =
        g_strstrip(g_strdup(text + (g_str_has_prefix(text, "\ufeff") ? strlen("\ufeff") : 0)));
    const char *digits = g_str_has_prefix(token, TOKEN_PREFIX) ? token + strlen(TOKEN_PREFIX) : "";
    if (strlen(digits) < TOKEN_DIGITS_MIN || digits[strspn(digits, "0123456789abcdef")])
        return fail(error, ERROR_INVALID,
                    "%s must hold `" TOKEN_PREFIX "` and at least %d hex digits, in lower case",
                    admin_token_file, TOKEN_DIGITS_MIN);
    *ret_token = g_steal_pointer(&token);
    return true;
}

bool database_open(const char *data_dir, GError **error)
{
    g_autofree char *path = path_join(data_dir, "space.db");
    g_autofree char *key_path = path_join(data_dir, "master.key");
    return (url ? store_open_postgres(url, error) : store_open_sqlite(path, error)) &&
           seal_start(key_path, error) && replica_join(error);
}

bool database_try(const char *data_dir, GError **error)
{
    g_autofree char *path = path_join(data_dir, "space.db");
    g_autofree char *key_path = path_join(data_dir, "master.key");
    if (!url && !file_exists(path))
        return true;
    store_only_look();
    if (!(url ? store_open_postgres(url, error) : store_open_sqlite(path, error)))
        return config_blame(error, "database");
    return seal_try(key_path, error) || config_blame(error, "master-key-file");
}

bool database_move(const char *data_dir, GError **error)
{
    g_autofree char *path = path_join(data_dir, "space.db");
    g_autofree char *moved_path = path_join(data_dir, "space.db.migrated");
    if (!file_exists(path))
        return fail(error, ERROR_NOT_FOUND, "there is no %s", path);
    return store_copy_to_postgres(path, url, error) && file_rename(path, moved_path, error);
}
