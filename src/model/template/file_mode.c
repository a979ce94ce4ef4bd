#include "model/template/file_mode.h"

#include <string.h>
#include <sys/stat.h>

/* The bits that the letters at *at stand for, for all three classes. */
static mode_t read_permissions(const char **at, mode_t present)
{
    static const char classes[] = "ogu";
    if (**at && strchr(classes, **at))
        return (present >> 3 * (strchr(classes, *(*at)++) - classes) & 7) * 0111;
    static const char letters[] = "rwxXst";
    const mode_t bits[] = {0444,  0222, 0111, S_ISDIR(present) || present & 0111 ? 0111 : 0,
                           06000, 01000};
    mode_t result = 0;
    for (; **at && strchr(letters, **at); (*at)++)
        result |= bits[strchr(letters, **at) - letters];
    return result;
}

static mode_t read_classes(const char **at)
{
    static const char letters[] = "ugoa";
    static const mode_t bits[] = {04700, 02070, 01007, 07777};
    mode_t result = 0;
    for (; **at && strchr(letters, **at); (*at)++)
        result |= bits[strchr(letters, **at) - letters];
    return result ? result : 07777;
}

bool file_mode_apply(const char *text, mode_t *mode)
{
    for (const char *at = text;; at++) {
        mode_t affected = read_classes(&at);
        do {
            char operation = *at++;
            if (!operation || !strchr("+-=", operation))
                return false;
            mode_t bits = read_permissions(&at, *mode) & affected;
            if (operation == '=')
                *mode &= ~affected;
            *mode = operation == '-' ? *mode & ~bits : *mode | bits;
        } while (*at && *at != ',');
        if (!*at)
            return true;
    }
}
