/* space-server: the verbs that act on this host. `space` hands them over, so that its other verbs
 * start without the libraries that these need. */
#include "cli/common/output.h"
#include "cli/verbs.h"

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int (*run)(char **argv);
    } verbs[] = {{"doctor", verb_doctor},
                 {"init", verb_init},
                 {"migrate", verb_migrate},
                 {"reset", verb_reset},
                 {"serve", verb_serve}};
    for (size_t i = 0; argc > 1 && i < G_N_ELEMENTS(verbs); i++)
        if (g_str_equal(verbs[i].name, argv[1]))
            return verbs[i].run(argv + 1);
    output_note("this program is a part of `space`; run that instead");
    return EXIT_USAGE;
}
