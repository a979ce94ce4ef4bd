#include "control/seal/seal.h"

#include "base/file.h"
#include "base/id.h"
#include "base/text_lines.h"
#include "store/store.h"

#include <openssl/evp.h>
#include <string.h>

#define KEY_SIZE 32
#define KEY_ID_LENGTH 12
#define KEYS_MAX 16
#define KEY_FILE_MAX 65536
#define NONCE_SIZE 12
#define TAG_SIZE 16

typedef struct {
    char id[KEY_ID_LENGTH + 1]; /* the start of its hash */
    uint8_t bytes[KEY_SIZE];
} MasterKey;

static MasterKey keys[KEYS_MAX];
/* A rotation adds a key while other threads use the rest. */
static _Atomic size_t key_count, sealing_index;
static char *own_path; /* NULL for an operator's file */

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)

static bool add_key(const char *line, GError **error)
{
    if (key_count == KEYS_MAX)
        return fail(error, ERROR_INVALID, "there are over %d keys", KEYS_MAX);
    MasterKey *key = &keys[key_count];
    if (!g_str_has_prefix(line, "v1:") || !hex_decode(line + 3, key->bytes, KEY_SIZE))
        return fail(error, ERROR_INVALID, "expected `v1:` and 64 hex digits");
    g_autofree char *hash = g_compute_checksum_for_data(G_CHECKSUM_SHA256, key->bytes, KEY_SIZE);
    g_strlcpy(key->id, hash, sizeof key->id);
    key_count++;
    return true;
}

bool seal_load_keys(const char *path, GError **error)
{
    size_t size = 0;
    g_autofree char *text = file_read(path, KEY_FILE_MAX, &size, error);
    if (!text)
        return false;
    g_auto(GStrv) lines = text_lines(text, size, error);
    if (!lines)
        return fail_prefix(error, "%s", path);
    key_count = sealing_index = 0;
    for (size_t i = 0; lines[i]; i++) {
        g_autofree char *line = g_strstrip(g_ascii_strdown(lines[i], -1));
        if (*line && !add_key(line, error))
            return fail_prefix(error, "%s, line %zu", path, i + 1);
    }
    return key_count > 0 || fail(error, ERROR_INVALID, "%s holds no key", path);
}

static const MasterKey *find_key(const char *id)
{
    for (size_t i = 0; i < key_count; i++)
        if (g_str_equal(keys[i].id, id))
            return &keys[i];
    return NULL;
}

static char *new_key_line(void)
{
    g_autofree char *digits = random_hex(KEY_SIZE);
    return g_strconcat("v1:", digits, NULL);
}

/* The old keys stay, for backups of the database, until the operator removes them. */
static bool prepend_key(const char *line, GError **error)
{
    size_t size = 0;
    g_autofree char *old =
        file_exists(own_path) ? file_read(own_path, KEY_FILE_MAX, &size, error) : g_strdup("");
    g_auto(GStrv) lines = old ? text_lines(old, size, error) : NULL;
    if (!lines)
        return false;
    g_autofree char *rest = g_strjoinv("\n", lines);
    g_autofree char *text = g_strconcat(line, "\n", rest, NULL);
    return file_replace(own_path, text, strlen(text), 0600, error);
}

static bool note_needed(const MasterKey *key, GError **error)
{
    return store_run(
        SQL("INSERT INTO master_keys (id) VALUES ($1) ON CONFLICT DO NOTHING", SQL_TEXT(key->id)),
        error);
}

static bool check_needed(const json_t *needed, GError **error)
{
    for (size_t i = 0; i < json_array_size(needed); i++) {
        const char *id = json_get_string(json_array_get(needed, i), "id");
        if (!find_key(id))
            return fail(error, ERROR_PRECONDITION,
                        "the database needs the master key %s, which the key file lacks", id);
    }
    return true;
}

bool seal_start(const char *default_path, GError **error)
{
    auto_json json_t *needed = store_rows(SQL("SELECT id FROM master_keys"), error);
    if (!needed)
        return false;
    if (key_count == 0) {
        bool is_first = json_array_size(needed) == 0 && !file_exists(default_path);
        g_autofree char *line = new_key_line();
        g_free(own_path);
        own_path = g_strdup(default_path);
        if ((is_first && !prepend_key(line, error)) || !seal_load_keys(default_path, error))
            return fail_prefix(error, "the database needs its master key");
    }
    return check_needed(needed, error) && note_needed(&keys[0], error);
}

bool seal_try(const char *default_path, GError **error)
{
    /* A database that has never been used has no such table. */
    auto_json json_t *needed = store_rows(SQL("SELECT id FROM master_keys"), NULL);
    if (json_array_size(needed) > 0 && key_count == 0 && !seal_load_keys(default_path, error))
        return fail_prefix(error, "the database needs its master key");
    return check_needed(needed, error);
}

bool seal_rotate(bool *ret_is_new, GError **error)
{
    *ret_is_new = own_path != NULL;
    if (!own_path)
        return true;
    if (key_count == KEYS_MAX)
        return fail(error, ERROR_PRECONDITION,
                    "there are %d master keys; remove old ones from the end of %s, and restart",
                    KEYS_MAX, own_path);
    g_autofree char *line = new_key_line();
    if (!prepend_key(line, error) || !add_key(line, error) ||
        !note_needed(&keys[key_count - 1], error))
        return false;
    sealing_index = key_count - 1;
    return true;
}

const char *seal_key_id(void)
{
    return keys[sealing_index].id;
}

/* Encrypts or decrypts in place a box of nonce, `size` bytes and tag. */
static bool run_cipher(const MasterKey *key, bool is_sealing, const char *owner, uint8_t *box,
                       int size)
{
    g_autoptr(EVP_CIPHER_CTX) context = EVP_CIPHER_CTX_new();
    uint8_t *text = box + NONCE_SIZE;
    uint8_t *tag = text + size;
    int count = 0;
    return context &&
           EVP_CipherInit_ex2(context, EVP_aes_256_gcm(), key->bytes, box, is_sealing, NULL) == 1 &&
           EVP_CipherUpdate(context, NULL, &count, (const uint8_t *)owner, (int)strlen(owner)) ==
               1 &&
           EVP_CipherUpdate(context, text, &count, text, size) == 1 &&
           (is_sealing ||
            EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag) == 1) &&
           EVP_CipherFinal_ex(context, tag, &count) == 1 &&
           (!is_sealing || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag) == 1);
}

bool seal_forget_old_keys(GError **error)
{
    return store_run(SQL("DELETE FROM master_keys WHERE id <> $1", SQL_TEXT(seal_key_id())), error);
}

char *seal_json(const json_t *value, const char *owner, GError **error)
{
    const MasterKey *key = &keys[sealing_index];
    size_t size = json_dumpb(value, NULL, 0, JSON_COMPACT);
    g_autofree uint8_t *box = g_malloc(NONCE_SIZE + size + TAG_SIZE);
    random_bytes(box, NONCE_SIZE);
    json_dumpb(value, (char *)box + NONCE_SIZE, size, JSON_COMPACT);
    if (size == 0 || !run_cipher(key, true, owner, box, (int)size)) {
        error_set(error, ERROR_INTERNAL, "cannot encrypt a value");
        return NULL;
    }
    g_autofree char *encoded = g_base64_encode(box, NONCE_SIZE + size + TAG_SIZE);
    return g_strdup_printf("v1.%s.%s", key->id, encoded);
}

json_t *unseal_json(const char *sealed, const char *owner, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(sealed, ".", 3);
    const MasterKey *key =
        g_strv_length(parts) == 3 && g_str_equal(parts[0], "v1") ? find_key(parts[1]) : NULL;
    size_t size = 0;
    g_autofree uint8_t *box = key ? g_base64_decode(parts[2], &size) : NULL;
    if (size < NONCE_SIZE + TAG_SIZE ||
        !run_cipher(key, false, owner, box, (int)(size - NONCE_SIZE - TAG_SIZE))) {
        error_set(error, ERROR_INTERNAL,
                  "a sealed value of %s is damaged, or its master key is missing", owner);
        return NULL;
    }
    return json_parse(box + NONCE_SIZE, size - NONCE_SIZE - TAG_SIZE, error);
}
