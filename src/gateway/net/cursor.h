/* The one way in which the gateway's own parsers read a guest's bytes. Reading past the end gives
 * zeros and marks the cursor, so a parser checks once, when it is done. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *at;
    size_t left;
    bool is_overrun;
} Cursor;

/* The next `size` bytes, as a cursor of their own. */
static inline Cursor cursor_take(Cursor *cursor, size_t size)
{
    if (cursor->is_overrun || size > cursor->left) {
        *cursor = (Cursor){cursor->at, 0, true};
        return *cursor;
    }
    Cursor part = {cursor->at, size, false};
    cursor->at += size;
    cursor->left -= size;
    return part;
}

/* A big-endian number of `size` bytes. */
static inline size_t cursor_number(Cursor *cursor, size_t size)
{
    Cursor part = cursor_take(cursor, size);
    size_t value = 0;
    for (size_t i = 0; i < part.left; i++)
        value = value << 8 | part.at[i];
    return value;
}

/* A length of `length_size` bytes, and then that many. */
static inline Cursor cursor_take_counted(Cursor *cursor, size_t length_size)
{
    return cursor_take(cursor, cursor_number(cursor, length_size));
}
