/* The words of a Dockerfile: quotes, escapes and variables, as Docker reads them. */
#pragma once

#include "model/template/plan.h"

#define WORD_BYTES_MAX (1 << 20)

/* Splits at blanks outside quotes. Quotes and escapes stay in the words. */
GPtrArray *words_split(const char *text, char escape);
/* `variables` is an object of strings. With NULL this only checks the syntax. */
char *word_expand(const char *word, WordSyntax syntax, char escape, const json_t *variables,
                  GError **error);
