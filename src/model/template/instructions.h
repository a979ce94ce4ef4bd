/* A Dockerfile's lines as instructions: directives, comments, continuations and here-documents. */
#pragma once

#include "base/error.h"

#define BLANKS " \t"

typedef struct {
    char *word; /* as it stands in the instruction, such as <<-"EOF" */
    char *name;
    GString *body;
    bool is_quoted;
} Heredoc;

typedef struct {
    size_t line;         /* where it starts, from 1 */
    char *keyword;       /* in upper case */
    char *rest;          /* on one line, with no blanks around it */
    GPtrArray *heredocs; /* of Heredoc */
} Instruction;

/* Of Instruction. */
GPtrArray *instructions_read(char **lines, char *ret_escape, GError **error);
