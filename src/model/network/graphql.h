/* Tells GraphQL queries from all else. Names, aliases and `operationName` prove nothing, so a
 * document only reads if every operation in it is a query. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define GRAPHQL_MAX_BODY_SIZE ((size_t)256 << 10)

/* False too for a document that two lexers could read differently. */
bool graphql_document_only_reads(const char *document);
/* For a JSON body: one request or a batch. A persisted query, whose text is unknown, may write. */
bool graphql_body_only_reads(const char *body, size_t size);
