/* Tar archives from text, which a fuzzer changes to more effect than padded, summed headers.
 *
 * Each line is a member: `TYPE[COUNT] MODE NAME [REST]`. TYPE is tar's own type flag. REST is a
 * link's target, the `key=value` records of an extended header with tabs between them, or else the
 * contents. With a COUNT, there are that many members, each with a long number after its name. */
#pragma once

#include "fuzz.h"

/* Of the lines before the next form feed. */
GString *tar_script_take(FuzzInput *input);
