#include "cli/verbs.h"

#include <glib.h>
#include <stdio.h>

#define EXIT_USAGE 2

typedef struct {
    const char *name;
    int (*run)(char **argv); /* NULL makes the row a heading */
    const char *summary;     /* NULL keeps it out of the help */
} Verb;

static const Verb verbs[] = {
    {"The host"},
};

static void print_help(FILE *out)
{
    (void)fputs("Usage: space VERB [OPTIONS] [ARGUMENTS]\n\n"
                "Runs commands in microVM sandboxes.\n",
                out);
    for (const Verb *verb = verbs; verb < verbs + G_N_ELEMENTS(verbs); verb++) {
        if (!verb->run)
            (void)fprintf(out, "\n%s:\n", verb->name);
        else if (verb->summary)
            (void)fprintf(out, "  %-14s%s\n", verb->name, verb->summary);
    }
    (void)fputs("\n`space VERB --help` lists a verb's options.\n", out);
}

static int run_verb(char **argv)
{
    for (const Verb *verb = verbs; verb < verbs + G_N_ELEMENTS(verbs); verb++)
        if (verb->run && g_str_equal(verb->name, argv[0]))
            return verb->run(argv);
    (void)fprintf(stderr, "space: there is no verb \"%s\"; `space --help` lists them\n", argv[0]);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (g_str_equal(argv[1], "--version") || g_str_equal(argv[1], "version"))
        return puts("space " SPACE_VERSION) < 0;
    if (!g_strv_contains((const char *[]){"--help", "-h", "help", NULL}, argv[1]))
        return run_verb(argv + 1);
    if (argc > 2)
        return run_verb((char *[]){argv[2], "--help", NULL});
    print_help(stdout);
    return 0;
}
