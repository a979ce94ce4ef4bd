#include "control/builds/blob.h"

#include "base/id.h"
#include "control/builds/settings.h"
#include "control/node/node.h"
#include "model/template/manifest.h"
#include "model/template/plan.h"
#include "rpc/image_methods.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#define WRITE_TIMEOUT MINUTES(5)

struct BlobSink {
    const CacheUser *user;
    const char *name;
    BlobSource source;
    void *data;
    bool is_passing;
    Stream *connection;
    EVP_MD_CTX *hash;
    int64_t size;
    GError *failure;
};

static bool write_piece(BlobSink *sink, const void *data, size_t size, GError **error)
{
    uint32_t header = GUINT32_TO_LE((uint32_t)size);
    Deadline deadline = deadline_in(WRITE_TIMEOUT);
    return stream_write(sink->connection, &header, sizeof header, deadline, error) &&
           stream_write(sink->connection, data, size, deadline, error);
}

bool blob_write(BlobSink *sink, const void *data, size_t size, GError **error)
{
    sink->size += (int64_t)size;
    if (sink->size > build_settings.upload_mib << 20)
        return fail(error, ERROR_TOO_LARGE, "a layer or file for a build is over %" PRId64 " MiB",
                    build_settings.upload_mib);
    EVP_DigestUpdate(sink->hash, data, size);
    for (size_t done = 0; done < size; done += BLOB_PIECE_BYTES_MAX)
        if (!write_piece(sink, (const char *)data + done, MIN(size - done, BLOB_PIECE_BYTES_MAX),
                         error))
            return false;
    return true;
}

static bool check_digest(BlobSink *sink, GError **error)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    EVP_DigestFinal_ex(sink->hash, digest, NULL);
    g_autofree char *hex = hex_encode(digest, sizeof digest);
    return !content_digest_is_valid(sink->name) || g_str_has_suffix(sink->name, hex) ||
           fail(error, ERROR_INVALID, "the bytes of %s have another digest, sha256:%s", sink->name,
                hex);
}

/* Without the empty piece at the end, the worker keeps nothing. */
static bool send_all(G_GNUC_UNUSED json_t *event, void *data)
{
    BlobSink *sink = data;
    return sink->source(sink, sink->data, &sink->failure) && check_digest(sink, &sink->failure) &&
           write_piece(sink, "", 0, &sink->failure);
}

static json_t *put(const char *id, void *data, GError **error)
{
    BlobSink *sink = data;
    g_autoptr(Stream) connection = node_connect(sink->user->node_id, error);
    if (!connection)
        return NULL;
    sink->connection = connection;
    sink->hash = EVP_MD_CTX_new();
    EVP_DigestInit_ex(sink->hash, EVP_sha256(), NULL);
    auto_json json_t *params =
        codec_encode(&image_call_codec, &(ImageCall){.blob = id, .is_passing = sink->is_passing});
    RpcRequest request = {WORKER_BLOB_PUT, params, deadline_in(HOURS(24)), send_all, sink};
    auto_json json_t *result = rpc_call(connection, &request, error);
    EVP_MD_CTX_free(sink->hash);
    if (sink->failure) {
        g_clear_error(error);
        g_propagate_error(error, sink->failure);
    }
    return result ? json_pack("{s:I}", "size_bytes", (json_int_t)sink->size) : NULL;
}

static char *key_of(const char *name)
{
    return cache_key(json_pack("[s, o]", "blob", json_text(name)));
}

json_t *blob_store(const CacheUser *user, const char *name, BlobSource source, void *data,
                   GError **error)
{
    g_autofree char *key = key_of(name);
    return cache_make(user, key, put, &(BlobSink){user, name, source, data}, error);
}

json_t *blob_store_passing(const CacheUser *user, const char *name, BlobSource source, void *data,
                           GError **error)
{
    return cache_make(user, NULL, put, &(BlobSink){user, name, source, data, true}, error);
}

json_t *blob_find(const CacheUser *user, const char *name, GError **error)
{
    g_autofree char *key = key_of(name);
    auto_json json_t *file = cache_find(user, key, error);
    if (!file || json_object_size(file) > 0)
        return g_steal_pointer(&file);
    error_set(error, ERROR_NOT_FOUND, "%.100s has not been uploaded", name);
    return NULL;
}

json_t *blob_read_document(const CacheUser *user, const char *name, GError **error)
{
    auto_json json_t *file = blob_find(user, name, error);
    if (!file)
        return NULL;
    if (json_get_int(file, "size_bytes") > IMAGE_DOCUMENT_BYTES_MAX) {
        error_set(error, ERROR_INVALID, "%s is over %d bytes", name, IMAGE_DOCUMENT_BYTES_MAX);
        return NULL;
    }
    ImageCall call = {.blob = json_get_string(file, "id"), .max_size = IMAGE_DOCUMENT_BYTES_MAX};
    auto_json json_t *result = node_ask_image(user->node_id, WORKER_BLOB_GET, &call, error);
    size_t size = 0;
    g_autofree guchar *text =
        result ? g_base64_decode(json_get_string(result, "data_base64"), &size) : NULL;
    return text ? json_parse_untrusted(text, size, error) : NULL;
}
