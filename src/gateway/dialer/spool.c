#include "gateway/dialer/spool.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "base/thread.h"
#include "gateway/dialer/api_link.h"
#include "gateway/dialer/record.h"
#include "rpc/egress_methods.h"
#include "rpc/gateway_methods.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#define MAX_WAITING_SPOOLS 4
#define BATCH_MAX_RECORDS 1000
#define BATCH_MAX_SIZE ((int64_t)256 << 10)
/* Lets records gather, so that a busy sandbox costs the api few transactions. */
#define GATHER_TIME MILLISECONDS(100)
#define RETRY_TIME SECONDS(1)

typedef struct {
    const char *name;
    char *sandbox_id;
    int fd;
    int64_t shipped, size;
} Spool;

/* Keeps a new spool from being taken for a closed one before it is locked. */
static GMutex creation_lock;
static _Atomic bool has_unsynced_names = true;
static GMutex shipping_lock, api_turn;

static bool write_header(int fd, int64_t shipped)
{
    char header[SPOOL_HEADER_SIZE + 1];
    g_snprintf(header, sizeof header, SPOOL_HEADER_PREFIX "%017" PRId64 "\n", shipped);
    return pwrite(fd, header, SPOOL_HEADER_SIZE, 0) == SPOOL_HEADER_SIZE;
}

int spool_create(const char *sandbox_id, GError **error)
{
    g_autofree char *prefix = g_strconcat(sandbox_id, ".", NULL);
    g_autofree char *name = id_new(prefix);
    SCOPE_LOCK(&creation_lock);
    auto_fd int fd = file_open(name, O_WRONLY | O_CREAT | O_EXCL, 0600, error);
    has_unsynced_names = true;
    if (fd < 0 || (flock(fd, LOCK_SH) == 0 && write_header(fd, SPOOL_HEADER_SIZE)))
        return g_steal_fd(&fd);
    error_set_errno(error, "cannot start an audit spool");
    unlink(name);
    return -1;
}

bool spools_sync_names(GError **error)
{
    static GMutex sync_lock;
    SCOPE_LOCK(&sync_lock);
    if (!atomic_exchange(&has_unsynced_names, false) || file_sync(".", error))
        return true;
    has_unsynced_names = true;
    return false;
}

bool spool_check_backlog(const char *sandbox_id, GError **error)
{
    g_auto(GStrv) names = directory_list(".");
    int count = 0;
    for (char **name = names; *name; name++)
        count += g_str_has_prefix(*name, sandbox_id);
    return count < MAX_WAITING_SPOOLS ||
           fail(error, ERROR_QUOTA, "too many audit records wait for the api");
}

/* A gateway can write over the header. That costs it nothing but a repeat of its records. */
static int64_t read_shipped(int fd)
{
    char header[SPOOL_HEADER_SIZE] = "";
    gint64 shipped = SPOOL_HEADER_SIZE;
    if (pread(fd, header, sizeof header - 1, 0) > 0 &&
        g_str_has_prefix(header, SPOOL_HEADER_PREFIX))
        g_ascii_string_to_signed(header + strlen(SPOOL_HEADER_PREFIX), 10, SPOOL_HEADER_SIZE,
                                 GATEWAY_MAX_FILE_SIZE, &shipped, NULL);
    return MAX(shipped, SPOOL_HEADER_SIZE);
}

/* Returns how many bytes of `text` it has used. A line that is still being written stays. */
static size_t add_records(const Spool *spool, const char *text, size_t size, json_t *records)
{
    size_t used = 0;
    while (json_array_size(records) < BATCH_MAX_RECORDS) {
        const char *end = memchr(text + used, '\n', size - used);
        if (!end && size - used < BATCH_MAX_SIZE)
            break;
        size_t length = end ? (size_t)(end - text) - used + 1 : size;
        g_autofree char *id = g_strdup_printf("%s:%" PRId64, strchr(spool->name, '.') + 1,
                                              spool->shipped + (int64_t)used);
        json_array_append_new(records,
                              record_from_line(text + used, length, id, spool->sandbox_id));
        used += length;
    }
    return used;
}

static bool ship_records(Spool *spool, GError **error)
{
    while (spool->shipped < spool->size) {
        size_t wanted = (size_t)MIN(spool->size - spool->shipped, BATCH_MAX_SIZE);
        g_autofree char *text = g_malloc(wanted);
        ssize_t size = pread(spool->fd, text, wanted, spool->shipped);
        if (size < 0)
            return fail_errno(error, "cannot read the spool %s", spool->name);
        auto_json json_t *records = json_array();
        size_t used = add_records(spool, text, (size_t)size, records);
        if (used == 0)
            break;
        auto_json json_t *result = api_link_call(&api_turn, API_AUDIT_APPEND,
                                                 json_pack("{s:O}", "records", records), error);
        if (!result)
            return false;
        spool->shipped += (int64_t)used;
        write_header(spool->fd, spool->shipped);
    }
    return true;
}

static bool is_closed(int fd)
{
    SCOPE_LOCK(&creation_lock);
    return flock(fd, LOCK_EX | LOCK_NB) == 0;
}

static bool ship_spool(const char *name, GError **error)
{
    g_autofree char *sandbox_id = g_strndup(name, strcspn(name, "."));
    if (!id_is_valid(sandbox_id, "sbx_") || !id_is_valid(name + strlen(sandbox_id), "."))
        return true;
    SCOPE_LOCK(&shipping_lock);
    auto_fd int fd = open(name, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || fail_errno(error, "cannot open the spool %s", name);
    /* In this order: the size of a closed spool is its last. */
    bool is_finished = is_closed(fd);
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read the spool %s", name);
    Spool spool = {name, sandbox_id, fd, read_shipped(fd), status.st_size};
    if (!ship_records(&spool, error))
        return false;
    if (is_finished)
        unlink(name);
    return true;
}

bool spools_ship(const char *sandbox_id, GError **error)
{
    g_auto(GStrv) names = directory_list(".");
    for (char **name = names; *name; name++)
        if ((!sandbox_id || g_str_has_prefix(*name, sandbox_id)) && !ship_spool(*name, error))
            return false;
    return true;
}

static void *ship_for_ever(void *data)
{
    int watch_fd = GPOINTER_TO_INT(data);
    for (bool was_failing = false;;) {
        char events[4096];
        while (read(watch_fd, events, sizeof events) > 0)
            ;
        g_autoptr(GError) error = NULL;
        if (!spools_ship(NULL, &error) && !was_failing)
            log_warning("audit records are waiting: %s", error->message);
        was_failing = error;
        /* Closing a spool is not watched, as this loop's own closes would wake it. */
        if (!error)
            deadline_wait_fd(deadline_in(MINUTES(1)), watch_fd, POLLIN);
        g_usleep(error ? RETRY_TIME : GATHER_TIME);
    }
    return NULL;
}

bool spools_start_shipping(GError **error)
{
    int watch_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (watch_fd < 0 || inotify_add_watch(watch_fd, ".", IN_MODIFY) < 0)
        return fail_errno(error, "cannot watch the audit spools");
    return thread_start("audit", ship_for_ever, GINT_TO_POINTER(watch_fd), error);
}
