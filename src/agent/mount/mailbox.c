#include "agent/mount/mailbox.h"

pthread_mutex_t mailbox_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t mailbox_changed = PTHREAD_COND_INITIALIZER;

void mailbox_unlock(__attribute__((unused)) const int *unused)
{
    pthread_mutex_unlock(&mailbox_lock);
    pthread_cond_broadcast(&mailbox_changed);
}
