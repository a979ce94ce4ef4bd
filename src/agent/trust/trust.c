#include "agent/trust/trust.h"

#include "agent/replace.h"
#include "agent/system.h"
#include "agent/trust/browsers.h"
#include "agent/trust/containers.h"
#include "agent/trust/keystore.h"
#include "agent/trust/python.h"
#include "wire/trust.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>

#define OWN_BUNDLES_MAX 16
#define LINK_DIRECTORY "/etc/ssl/certs"
#define MADE_MARK "# The image has no authorities, so these are the host's.\n"
#define SUDOERS_PATH "/etc/sudoers.d/space-egress" /* on disks that an earlier agent ran on */

static const char *const system_bundles[] = {
    TRUST_BUNDLE_PATH,       "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem", "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
};

/* The sources from which Fedora, Arch and SUSE rebuild their bundles. */
static const char *const anchor_paths[] = {
    "/etc/pki/ca-trust/source/anchors/space-egress.crt",
    "/etc/ca-certificates/trust-source/anchors/space-egress.crt",
    "/etc/pki/trust/anchors/space-egress.crt",
};

/* The fields of a REQUEST_TRUST. */
typedef struct {
    const char *root, *public_roots;
    uint32_t subject_hash;
    bool has_public_roots;
    const void *nss_database;
    size_t nss_size;
} Trust;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *installed; /* the root, once all of it is in place */
static char *own_bundles[OWN_BUNDLES_MAX];

static void remove_from_bundle(const char *path, const char *root)
{
    auto_free char *real_path = path ? realpath(path, NULL) : NULL;
    auto_free char *text = real_path ? read_text(AT_FDCWD, real_path) : NULL;
    const char *found = text ? strstr(text, root) : NULL;
    if (!found)
        return;
    if (strncmp(text, MADE_MARK, strlen(MADE_MARK)) == 0 && strcmp(found, root) == 0)
        unlink(real_path);
    else
        replace_remove_text(real_path, root);
}

static bool is_link_to_root(const char *path)
{
    auto_free char *target = realpath(path, NULL);
    return target && strstr(target, "/space-egress.crt");
}

static void remove_links(void)
{
    glob_t found = {0};
    glob(LINK_DIRECTORY "/*.[0-9]", GLOB_NOSORT, NULL, &found);
    glob(LINK_DIRECTORY "/*space-egress*", GLOB_NOSORT | GLOB_APPEND, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (is_link_to_root(found.gl_pathv[i]))
            unlink(found.gl_pathv[i]);
    globfree(&found);
}

/* It goes by the disk, which may have come from another deployment. */
static void remove_root(const char *root)
{
    for (size_t i = 0; i < COUNT_OF(system_bundles); i++)
        remove_from_bundle(system_bundles[i], root);
    for (size_t i = 0; i < COUNT_OF(own_bundles); i++)
        remove_from_bundle(own_bundles[i], root);
    remove_links();
    browsers_forget();
    python_forget();
    containers_forget();
    for (size_t i = 0; i < COUNT_OF(anchor_paths); i++)
        unlink(anchor_paths[i]);
    unlink(SUDOERS_PATH);
    unlink(TRUST_KEYSTORE_PATH);
    unlink(TRUST_ROOT_PATH);
    replace_remove_parents();
    /* A package that came meanwhile found its folder made, and counts on it. */
    if (access("/usr/sbin/update-ca-certificates", F_OK) == 0)
        replace_make_parents(TRUST_ROOT_PATH);
}

static char *read_root_on_disk(void)
{
    char *root = read_text(AT_FDCWD, TRUST_ROOT_PATH);
    if (root && strstr(root, "-----END CERTIFICATE-----"))
        return root;
    free(root);
    return NULL;
}

void trust_remove(void)
{
    pthread_mutex_lock(&lock);
    auto_free char *root = read_root_on_disk();
    if (root)
        remove_root(root);
    pthread_mutex_unlock(&lock);
}

static const char *find_system_bundle(void)
{
    for (size_t i = 0; i < COUNT_OF(system_bundles); i++)
        if (access(system_bundles[i], R_OK) == 0)
            return system_bundles[i];
    return NULL;
}

static bool provide_bundle(const char *public_roots)
{
    const char *found = find_system_bundle();
    if (found == system_bundles[0])
        return true;
    if (!replace_make_parents(TRUST_BUNDLE_PATH))
        return false;
    if (found)
        return symlink(found, TRUST_BUNDLE_PATH) == 0;
    auto_free char *text = NULL;
    return asprintf(&text, MADE_MARK "%s", public_roots) >= 0 &&
           replace_file(TRUST_BUNDLE_PATH, text, strlen(text));
}

/* For tools that search the directory by the hash of a subject. */
static bool link_by_hash(uint32_t subject_hash)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, LINK_DIRECTORY "/%08x.0", subject_hash);
    return symlink(TRUST_ROOT_PATH, path) == 0 || errno == EEXIST;
}

static bool install(const Trust *trust)
{
    const char *root = trust->root;
    if (!replace_file(TRUST_ROOT_PATH, root, strlen(root)) ||
        !provide_bundle(trust->public_roots) || !link_by_hash(trust->subject_hash))
        return false;
    for (size_t i = 0; i < COUNT_OF(system_bundles); i++)
        if (!replace_add_text(system_bundles[i], root))
            return false;
    /* These are the image's to arrange: a directory may be missing, a file read-only. */
    for (size_t i = 0; i < COUNT_OF(anchor_paths); i++)
        (void)!symlink(TRUST_ROOT_PATH, anchor_paths[i]);
    for (size_t i = 0; i < COUNT_OF(own_bundles) && own_bundles[i]; i++)
        replace_add_text(own_bundles[i], root);
    python_trust();
    containers_trust();
    browsers_trust(root, trust->nss_database, trust->nss_size);
    auto_free char *bundle = read_text(AT_FDCWD, TRUST_BUNDLE_PATH);
    return bundle && keystore_write(TRUST_KEYSTORE_PATH, bundle);
}

static void install_and_reply(Connection *connection, const Trust *trust)
{
    auto_free char *old = read_root_on_disk();
    if (old && strcmp(old, trust->root) != 0)
        remove_root(old);
    if (!trust->has_public_roots && !find_system_bundle()) {
        frame_put_u32(reply_ok(connection), true);
    } else if (install(trust)) {
        free(installed);
        installed = strdup(trust->root);
        frame_put_u32(reply_ok(connection), false);
    } else {
        reply_errno(connection, "cannot write to the guest's disk");
    }
}

void serve_trust(Connection *connection, Frame *request)
{
    Trust trust = {0};
    trust.root = frame_get_string(request);
    trust.subject_hash = frame_get_u32(request);
    auto_free const char **paths = frame_get_strings(request, OWN_BUNDLES_MAX);
    trust.has_public_roots = frame_get_u32(request);
    trust.public_roots = frame_get_string(request);
    trust.nss_database = frame_get_rest(request, &trust.nss_size);
    if (!request_is_sound(connection, request))
        return;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; paths[i]; i++) {
        free(own_bundles[i]);
        own_bundles[i] = strdup(paths[i]);
    }
    if (installed && strcmp(installed, trust.root) == 0)
        frame_put_u32(reply_ok(connection), false);
    else
        install_and_reply(connection, &trust);
    pthread_mutex_unlock(&lock);
}
