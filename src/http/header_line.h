/* Keeps one header of a response that libcurl receives. Its own curl_easy_header is newer than
 * Ubuntu 22.04. */
#pragma once

#include <stddef.h>

typedef struct {
    const char *name;
    char value[2048]; /* of the first such header in the last response; or empty */
} WantedHeader;

/* A CURLOPT_HEADERFUNCTION, whose CURLOPT_HEADERDATA is a WantedHeader. */
size_t wanted_header_take(char *line, size_t one, size_t size, void *data);
