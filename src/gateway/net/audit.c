#include "gateway/net/audit.h"

#include "base/cleanup.h"
#include "gateway/net/text_tree.h"
#include "gateway/net/uplink.h"

#include <string.h>

/* The rest, up to GATEWAY_MAX_FILE_SIZE, is for the time that the daemon may be down. */
#define SPOOL_REPLACE_SIZE ((int64_t)1 << 20)
#define RECORD_BURST 2000
/* Traffic that waits for the ration asks again no more often than this. */
#define RATION_RETRY MILLISECONDS(100)
#define TEXT_MAX_SIZE 320

typedef struct {
    int64_t interval; /* in which it gains one record */
    int64_t full_at;
} Ration;

static int spool_fd = -1;
static int64_t spool_size;
static bool is_broken = true;
static bool has_unsynced_use; /* of a secret */
/* From the text of each record of this second to how often it has come again. */
static GTree *repeats;
static int64_t unwritten_denials;
static Ration passing_ration = {SECONDS(1) / 200};
/* Slow, as a guest with no network at all can cause them. */
static Ration denial_ration = {SECONDS(1) / 2};

static void maintain_spool(void *unused);
static Task maintenance = {maintain_spool};

/* An idle gateway has no timer running. */
static void schedule_maintenance(void)
{
    task_wake_by(&maintenance, deadline_in(SECONDS(1)));
}

static json_t *bounded_text(const char *text)
{
    g_autofree char *start = g_strndup(text, text ? MIN(strlen(text), TEXT_MAX_SIZE) : 0);
    return text ? json_text(start) : NULL;
}

/* A JSON object with neither time nor count. */
static char *format_event(const AuditEvent *event)
{
    static const char *const kinds[] = {
        [AUDIT_ALLOW] = "allow",
        [AUDIT_INJECT] = "inject",
        [AUDIT_DENY] = "deny",
        [AUDIT_FAIL] = "fail",
    };
    char address[ADDRESS_TEXT_SIZE];
    g_autofree char *path = g_strndup(event->path, event->path ? strcspn(event->path, "?") : 0);
    auto_json json_t *json = json_pack(
        "{s:s, s:s, s:o, s:s, s:o*, s:s*, s:o*, s:o*, s:o*, s:o*, s:s*, s:s*, s:o*}", "kind",
        kinds[event->kind], "protocol", event->protocol, "rule", bounded_text(event->rule),
        "reason", event->reason, "host", bounded_text(event->host), "address",
        event->address ? address_format(event->address, address) : NULL, "port",
        event->port ? json_integer(event->port) : NULL, "detail", bounded_text(event->detail),
        "method", bounded_text(event->method), "path", bounded_text(path),
        "credential_reference_id", event->credential_id, "action", event->action, "refs",
        bounded_text(event->refs));
    return json_format(json);
}

/* A write that fails part-way is overwritten by the next. */
static bool write_record(const char *text, int64_t count)
{
    g_autofree char *line = g_strdup_printf("{\"time\":%" PRId64 ",\"count\":%" PRId64 ",%s\n",
                                            clock_now(), count, text + 1);
    ssize_t size = (ssize_t)strlen(line);
    is_broken = spool_size + size > GATEWAY_MAX_FILE_SIZE ||
                pwrite(spool_fd, line, (size_t)size, spool_size) != size;
    if (!is_broken)
        spool_size += size;
    return !is_broken;
}

/* After a failure the kernel may have dropped the data, so the spool is given up. */
static bool sync_uses(void)
{
    if (has_unsynced_use && fdatasync(spool_fd) < 0) {
        fd_clear(&spool_fd);
        is_broken = true;
    }
    has_unsynced_use = false;
    return !is_broken;
}

void audit_set_spool(int fd)
{
    if (fd < 0) {
        schedule_maintenance();
        return;
    }
    sync_uses();
    fd_clear(&spool_fd);
    spool_fd = fd;
    spool_size = SPOOL_HEADER_SIZE;
    is_broken = false;
}

bool audit_is_working(void)
{
    return !is_broken;
}

/* How long it is until the ration has a record to give. */
static int64_t ration_wait(const Ration *ration)
{
    return ration->full_at - (RECORD_BURST - 1) * ration->interval - g_get_monotonic_time();
}

static void ration_take(Ration *ration)
{
    ration->full_at = MAX(ration->full_at, g_get_monotonic_time()) + ration->interval;
}

static bool count_repeat(const char *text)
{
    int64_t *count = repeats && !is_broken ? g_tree_lookup(repeats, text) : NULL;
    if (count)
        ++*count;
    return count;
}

static bool write_first(const char *text)
{
    if (!write_record(text, 1))
        return false;
    if (!repeats)
        repeats = text_tree_new(g_free);
    if (!g_tree_lookup(repeats, text))
        g_tree_insert(repeats, g_strdup(text), g_new0(int64_t, 1));
    return true;
}

void audit_record(const AuditEvent *event)
{
    g_autofree char *text = format_event(event);
    schedule_maintenance();
    if (!text || count_repeat(text))
        return;
    bool has_turn = ration_wait(&denial_ration) <= 0;
    if (has_turn)
        ration_take(&denial_ration);
    unwritten_denials += !has_turn || !write_first(text);
}

Progress audit_record_passing(const AuditEvent *event, Task *task)
{
    g_autofree char *text = format_event(event);
    schedule_maintenance();
    if (!text || count_repeat(text))
        return progress_of(text && (!event->credential_id || sync_uses()));
    if (ration_wait(&passing_ration) > 0) {
        task_wake_by(task, deadline_in(RATION_RETRY));
        return PROGRESS_WAITING;
    }
    ration_take(&passing_ration);
    if (!write_first(text))
        return PROGRESS_FAILED;
    if (!event->credential_id)
        return PROGRESS_DONE;
    /* Other tasks write theirs first. This one then comes back as a repeat, which must not count.
     */
    has_unsynced_use = true;
    --*(int64_t *)g_tree_lookup(repeats, text);
    task_wake(task);
    return PROGRESS_WAITING;
}

static gboolean write_repeats(void *text, void *value, G_GNUC_UNUSED void *data)
{
    int64_t *count = value;
    if (*count > 0 && !write_record(text, *count))
        return TRUE;
    *count = MIN(*count, 0);
    return FALSE;
}

/* What cannot be written stays counted, for the next time. */
void audit_settle(void)
{
    if (repeats)
        g_tree_foreach(repeats, write_repeats, NULL);
    if (has_unsynced_use)
        sync_uses();
    else if (!is_broken)
        g_clear_pointer(&repeats, g_tree_unref);
    if (unwritten_denials == 0)
        return;
    g_autofree char *text = format_event(
        &(AuditEvent){AUDIT_DENY, "tcp", "platform", "too_many_denials",
                      .detail = "denials and failures, of any protocol, that were only counted"});
    if (write_record(text, unwritten_denials))
        unwritten_denials = 0;
}

static bool needs_spool(void)
{
    return is_broken || spool_size >= SPOOL_REPLACE_SIZE;
}

/* Settles, and replaces a spool that is full. */
static void maintain_spool(G_GNUC_UNUSED void *unused)
{
    static Call *opening;
    if (!opening && needs_spool())
        opening = uplink_call(&maintenance, DIALER_OPEN_SPOOL, NULL);
    int fd = -1;
    if (opening && !call_is_pending(opening))
        json_decref(call_finish(&opening, &fd, NULL));
    if (fd >= 0)
        audit_set_spool(fd);
    audit_settle();
    if (needs_spool())
        schedule_maintenance();
}
