/* Tells the kernel what to forget, in order, on a thread of its own. The kernel takes a directory's
 * or a page's lock for that, and its holder may be waiting for the mount's thread. */
#pragma once

#include "agent/mount/mount.h"

Notifier *notifier_new(int device, Mailbox *mailbox);
/* The kernel's connection must have been aborted, or this could wait for ever. */
void notifier_free(Notifier *notifier);

/* Its attributes, and its contents or listing. */
void notify_node(Mount *mount, Node *node);
void notify_name(Mount *mount, const Node *directory, const char *text);
/* Only its attributes. That takes no lock, so it is done on return. */
void notify_attributes_now(const Mount *mount, const Node *node);

/* These two happen once the kernel has been told all that came before. */
void notify_then_reply(Mount *mount, uint64_t unique);
void notify_then_catch_up(Mount *mount, uint64_t catch_ups_done);
