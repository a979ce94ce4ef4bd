/* What the fuzz targets share.
 *
 * An input is a letter that picks one of the target's modes, a hex digit that sets the size of the
 * pieces in which the bytes arrive, and the bytes. A broken property aborts. */
#pragma once

#include "base/json.h"
#include "base/stream.h"

#include <string.h>

typedef struct {
    const char *data;
    size_t size;
    size_t piece; /* the most that one read gives */
} FuzzInput;

typedef struct {
    char letter; /* 0 ends the table */
    void (*run)(FuzzInput input);
} FuzzMode;

/* Each target defines this. */
extern const FuzzMode fuzz_modes[];

int LLVMFuzzerInitialize(int *argc, char ***argv);
/* -1 for an input that picks no mode. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Declares `replaced_<name>`, which gets the product's calls of a function that meson.build lists
 * under `replaces`. */
#define FUZZ_REPLACE(name) __typeof__(name) replaced_##name __asm__("__wrap_" #name)

FuzzInput fuzz_input_of(const GString *bytes, size_t piece);
/* Takes what comes before the next form feed, or else all, as a string. */
char *fuzz_take_text(FuzzInput *input);
/* The same as JSON; NULL if it is not. */
json_t *fuzz_take_json(FuzzInput *input);
/* Takes the next piece. */
FuzzInput fuzz_take_piece(FuzzInput *input, size_t max_size);

/* Gives at least one byte; 0 at the end; -1 on failure. */
typedef ssize_t (*FuzzSource)(void *buffer, size_t size, void *data, GError **error);
/* The FuzzSource of a FuzzInput. */
ssize_t fuzz_read(void *buffer, size_t size, void *input, GError **error);
/* Reads `input` and then ends. Writes go to `written`, unless that is NULL. */
Stream *fuzz_stream(FuzzInput input, GString *written);

/* Checks that a call set an error if and only if it failed. Clears it, and returns `succeeded`. */
bool fuzz_outcome(bool succeeded, GError **error);
/* Appends all that `source` has to `log`; nothing if it fails, or goes on for too long. */
bool fuzz_drain(FuzzSource source, void *data, GString *log);
/* Checks that `read` logs the same whether the input arrives whole or in pieces. */
void fuzz_compare_splits(FuzzInput input, void (*read)(FuzzInput input, GString *log));
/* Checks that `folder` lies in `scratch`, and that `name` does not lead out of it. */
void fuzz_assert_in_scratch(const char *scratch, int folder, const char *name);
/* The path of a file in memory that holds the input, until the next call. Borrowed. */
const char *fuzz_file_of(FuzzInput input);
void fuzz_assert_same_json(const json_t *one, const json_t *other);
