#include "agent/process/script.h"

#include "agent/system.h"
#include "wire/process.h"

#include <string.h>

#define UTF8_TAIL_MAX 3
#define PIECE_MIN (PROCESS_STRING_MAX - UTF8_TAIL_MAX)
#define REFERENCE_SIZE sizeof "${999}"

static bool is_shell(const char *program)
{
    static const char *const shells[] = {"sh", "bash", "dash", "ash", "zsh"};
    const char *slash = strrchr(program, '/');
    for (size_t i = 0; i < COUNT_OF(shells); i++)
        if (strcmp(slash ? slash + 1 : program, shells[i]) == 0)
            return true;
    return false;
}

/* Such as -c and -lc. */
static bool announces_script(const char *option)
{
    return option[0] == '-' && option[1] != '-' && strchr(option, 'c');
}

static size_t measure_piece(const char *text)
{
    size_t length = strnlen(text, PROCESS_STRING_MAX);
    while (length > PIECE_MIN && ((uint8_t)text[length] & 0xc0) == 0x80)
        length--;
    return length;
}

bool script_split(Script *script, const char *const *arguments)
{
    size_t last = strings_count(arguments) - 1;
    const char *rest = arguments[last];
    size_t size = strlen(rest);
    if (size <= PROCESS_STRING_MAX || last < 2 || !is_shell(arguments[0]) ||
        !announces_script(arguments[last - 1]))
        return true;

    static const char start[] = "eval \"set --;";
    size_t most_pieces = size / PIECE_MIN + 1;
    size_t joiner_size = sizeof start + most_pieces * REFERENCE_SIZE + 1;
    script->arguments = (const char **)calloc(last + most_pieces + 3, sizeof(char *));
    script->text = malloc(joiner_size + size + most_pieces);
    if (!script->arguments || !script->text)
        return false;

    const char **next = (const char **)mempcpy((void *)script->arguments, (const void *)arguments,
                                               last * sizeof(char *));
    *next++ = script->text;
    *next++ = arguments[0]; /* as $0 */
    char *joiner = stpcpy(script->text, start);
    char *piece = script->text + joiner_size;
    for (unsigned number = 1; *rest; number++) {
        size_t length = measure_piece(rest);
        *next++ = piece;
        piece = stpcpy(mempcpy(piece, rest, length), "") + 1;
        rest += length;
        joiner += snprintf(joiner, REFERENCE_SIZE, "${%u}", number % 1000);
    }
    stpcpy(joiner, "\"");
    return true;
}

void script_done(Script *script)
{
    free((void *)script->arguments);
    free(script->text);
}
