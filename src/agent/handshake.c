#include "agent/handshake.h"

#include "agent/environment/published.h"
#include "agent/flows.h"
#include "agent/identity.h"
#include "agent/mount/mounts.h"
#include "agent/run_directory.h"
#include "agent/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

#include <linux/random.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t current_token[LINK_TOKEN_SIZE];
static bool has_shaken_hands;
static int random_device = -1; /* held open, as a workload may remove the node */

void handshake_init(void)
{
    random_device = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    require(random_device >= 0, "open /dev/urandom");
}

static bool is_current(const uint8_t token[LINK_TOKEN_SIZE])
{
    uint8_t difference = 0;
    for (size_t i = 0; i < LINK_TOKEN_SIZE; i++)
        difference |= token[i] ^ current_token[i];
    return difference == 0;
}

bool handshake_admits(const uint8_t token[LINK_TOKEN_SIZE])
{
    pthread_mutex_lock(&lock);
    bool admitted = has_shaken_hands && is_current(token);
    pthread_mutex_unlock(&lock);
    return admitted;
}

/* New entropy alone would reach the generator only at its next scheduled reseed. */
static bool reseed(const LinkHandshake *handshake)
{
    struct {
        int bits, size;
        uint8_t bytes[sizeof handshake->entropy];
    } entropy = {8 * sizeof entropy.bytes, sizeof entropy.bytes};
    memcpy(entropy.bytes, handshake->entropy, sizeof entropy.bytes);
    return ioctl(random_device, RNDADDENTROPY, &entropy) == 0 &&
           ioctl(random_device, RNDRESEEDCRNG) == 0;
}

static bool apply(const LinkHandshake *handshake, int connection)
{
    if (!memchr(handshake->hostname, '\0', sizeof handshake->hostname))
        return fail_with(EINVAL);
    struct timespec now = {handshake->realtime_ns / 1000000000,
                           handshake->realtime_ns % 1000000000};
    if (!reseed(handshake) || clock_settime(CLOCK_REALTIME, &now) < 0)
        return false;
    if (handshake->flags & LINK_HANDSHAKE_NEW_IDENTITY &&
        !identity_set(handshake->hostname, handshake->machine_id))
        return false;
    if (handshake->flags & LINK_HANDSHAKE_NEW_IDENTITY) {
        mounts_note_clone(handshake->flags & LINK_HANDSHAKE_KEEP_VOLUMES);
        published_mark_stale();
        run_directory_keep_folders(false); /* a build may have started the template's service */
    }
    /* A kernel that cannot do this leaves them to time out, which is no reason to lose a guest. */
    if (handshake->flags & LINK_HANDSHAKE_RESTORED && !flows_drop_dead(connection))
        report_failure("drop dead connections");
    memcpy(current_token, handshake->new_token, sizeof current_token);
    has_shaken_hands = true;
    return true;
}

bool handshake_apply(const uint8_t token[LINK_TOKEN_SIZE], const LinkHandshake *handshake,
                     int connection)
{
    pthread_mutex_lock(&lock);
    bool applied = (is_current(token) || is_current(handshake->new_token) || fail_with(EACCES)) &&
                   apply(handshake, connection);
    pthread_mutex_unlock(&lock);
    return applied;
}
