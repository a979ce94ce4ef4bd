/* Between HTTP/2's lists of fields and an HttpHead. A head from fields passes the same checks as
 * one from HTTP/1.1, and looks the same: `:authority` is its Host, and cookies are joined. */
#pragma once

#include "http/head.h"

#include <nghttp2/nghttp2.h>

/* The fields of one block, as they arrive. nghttp2 has checked their order and characters. */
typedef struct {
    HttpHead *head;
    size_t size;
    GString *cookies;
} FieldReader;

void field_reader_clear(FieldReader *reader);
/* Fails only for a block so far over the limit that it is not worth decoding to its end. */
bool field_reader_add(FieldReader *reader, const char *name, const char *value, size_t size);
/* Returns the head, and makes the reader as new. `has_body` says that the stream goes on. */
HttpHead *field_reader_finish(FieldReader *reader, bool has_body, GError **error);

/* Borrows from the head. */
typedef struct {
    nghttp2_nv *items;
    size_t count;
    char status[8], length[24];
} FieldList;

/* A head with neither method nor status gives trailers. */
void field_list_init(FieldList *list, const HttpHead *head, bool is_tls);
void field_list_clear(FieldList *list);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FieldList, field_list_clear)
