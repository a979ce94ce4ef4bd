#include "client/template/spool.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "model/template/manifest.h"

#include <fcntl.h>
#include <string.h>

#define DIGEST_PREFIX "sha256:"

Spool *spool_new(GError **error)
{
    /* /tmp is often in memory, and an image can be large. */
    g_autofree char *path =
        path_join(g_getenv("TMPDIR") ? g_getenv("TMPDIR") : "/var/tmp", "space-XXXXXX");
    int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0) {
        error_set_errno(error, "cannot make a temporary file such as %s", path);
        return NULL;
    }
    unlink(path);
    return g_memdup2(&(Spool){.fd = fd, .sum = g_checksum_new(G_CHECKSUM_SHA256)}, sizeof(Spool));
}

void spool_free(Spool *spool)
{
    if (!spool)
        return;
    fd_clear(&spool->fd);
    g_checksum_free(spool->sum);
    g_free(spool);
}

bool spool_write(Spool *spool, const void *data, size_t size, GError **error)
{
    g_checksum_update(spool->sum, data, (gssize)size);
    spool->size += (int64_t)size;
    return file_write_all(spool->fd, data, size, error);
}

SpooledBlob spool_end_blob(Spool *spool)
{
    SpooledBlob blob = {spool->blob_start, spool->size - spool->blob_start};
    g_snprintf(blob.digest, sizeof blob.digest, DIGEST_PREFIX "%s",
               g_checksum_get_string(spool->sum));
    g_checksum_reset(spool->sum);
    spool->blob_start = spool->size;
    return blob;
}

ssize_t spool_read(void *buffer, size_t size, void *data, GError **error)
{
    SpoolCursor *cursor = data;
    ssize_t count =
        pread(cursor->spool->fd, buffer, MIN(size, (size_t)cursor->rest.size), cursor->rest.offset);
    if (count < 0) {
        error_set_errno(error, "cannot read the temporary file");
        return -1;
    }
    cursor->rest.offset += count;
    cursor->rest.size -= count;
    return count;
}

json_t *spool_read_json(const Spool *spool, const SpooledBlob *blob, GError **error)
{
    if (blob->size > IMAGE_DOCUMENT_BYTES_MAX) {
        error_set(error, ERROR_INVALID, "a manifest is over %d bytes", IMAGE_DOCUMENT_BYTES_MAX);
        return NULL;
    }
    g_autofree char *text = g_malloc((size_t)blob->size + 1);
    ssize_t size = spool_read(text, (size_t)blob->size, &(SpoolCursor){spool, *blob}, error);
    return size < 0 ? NULL : json_parse(text, (size_t)size, error);
}

bool spool_upload(const Spool *spool, const SpooledBlob *blob, Client *client, GError **error)
{
    g_autofree char *path =
        client_path("/admin/api/v1/blobs/%s", blob->digest + strlen(DIGEST_PREFIX));
    if (client_do(client, "GET", path, NULL, NULL))
        return true;
    SpoolCursor cursor = {spool, *blob};
    auto_json json_t *reply = client_send(
        client, &(ClientRequest){"PUT", path, .upload = spool_read, .data = &cursor}, error);
    return reply != NULL;
}
