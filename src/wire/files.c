#include "wire/files.h"

/* What is in a directory comes before a sibling with a longer name. */
static int rank(char character)
{
    if (character == '/')
        return 1;
    return character ? (uint8_t)character + 1 : 0;
}

bool listing_is_after(const char *path, const char *other)
{
    size_t same = 0;
    while (path[same] && path[same] == other[same])
        same++;
    return rank(path[same]) > rank(other[same]);
}
