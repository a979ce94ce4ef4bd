/* What the CLI prints. Text from a server or a guest cannot steer the terminal through these. */
#pragma once

#include "base/json.h"

#define EXIT_USAGE 2

/* "space: <message>" on stderr. */
void output_note(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Notes the error, and returns 1 for use as the exit status. */
int output_error(const GError *error);
/* One line on stdout. NULL prints nothing. */
void output_line(const char *text);
void output_json(const json_t *value);

/* Turns a member, which is not null, into a cell. */
typedef char *(*CellFormat)(const json_t *value);
char *cell_age(const json_t *time);
char *cell_bytes(const json_t *count);
char *cell_mebibytes(const json_t *count);
char *cell_count(const json_t *array);
char *cell_command(const json_t *words);

typedef struct {
    const char *title;  /* NULL ends a table */
    const char *member; /* such as "resources.vcpu" */
    CellFormat format;  /* NULL: as it is */
} Column;

typedef struct {
    gboolean as_json, is_quiet;
} ListingStyle;

/* A table; or the JSON array; or, when quiet, only the first column. */
void output_listing(const ListingStyle *style, const Column *columns, const json_t *items);
