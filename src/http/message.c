#include "http/message.h"

void http_message_clear(HttpMessage *message)
{
    g_queue_clear_full(&message->interim, (GDestroyNotify)http_head_free);
    http_head_free(message->head);
    http_head_free(message->trailers);
    g_clear_error(&message->failure);
    if (message->body)
        g_string_free(message->body, TRUE);
    *message = (HttpMessage){0};
}

void http_message_take(HttpMessage *message, size_t size)
{
    message->taken += size;
}

GString *http_message_buffer(HttpMessage *message)
{
    if (!message->body)
        message->body = g_string_new(NULL);
    /* It moves no more bytes than it drops, so a long queue costs linear time. */
    if (message->taken > message->keep && message->taken >= http_message_size(message)) {
        g_string_erase(message->body, 0, (gssize)message->taken);
        message->taken = message->keep = 0;
        message->has_dropped = true;
    }
    return message->body;
}

void http_message_move_body(HttpMessage *from, HttpMessage *to)
{
    GString *spare = to->body;
    to->body = from->body;
    to->taken = from->taken;
    from->body = spare;
    from->taken = spare ? spare->len : 0;
}

bool http_message_rewind(HttpMessage *message)
{
    if (!message->has_dropped)
        message->taken = 0;
    return !message->has_dropped;
}
