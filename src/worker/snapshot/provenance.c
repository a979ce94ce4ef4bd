#include "worker/snapshot/provenance.h"

#include "base/file.h"
#include "worker/state_dir.h"

#include <string.h>

#define FORMAT 1
#define FILE_NAME "provenance.json"

bool provenance_write(const char *folder, json_t *provenance, GError **error)
{
    if (!provenance)
        return true;
    g_autofree char *path = path_join(folder, FILE_NAME);
    auto_json json_t *document =
        json_pack("{s:i, s:O}", "format", FORMAT, "provenance", provenance);
    g_autofree char *text = json_format(document);
    return file_write(path, text, strlen(text), 0600, error);
}

json_t *provenance_read(const char *folder)
{
    g_autofree char *path = path_join(folder, FILE_NAME);
    auto_json json_t *document = state_read_document(path, FORMAT, NULL);
    return json_incref(json_object_get(document, "provenance"));
}
