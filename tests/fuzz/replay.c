/* Stands in for libFuzzer's main: runs a target once on each file of a folder. */
#include "fuzz.h"

#include "base/file.h"

int main(int argc, char **argv)
{
    g_assert_cmpint(argc, ==, 2);
    LLVMFuzzerInitialize(&argc, &argv);
    g_auto(GStrv) names = directory_list(argv[1]);
    g_autoptr(GString) letters = g_string_new(NULL);
    for (char **name = names; *name; name++) {
        g_printerr("%s\n", *name);
        g_autofree char *path = path_join(argv[1], *name);
        size_t size = 0;
        g_autofree char *contents = NULL;
        g_assert_true(g_file_get_contents(path, &contents, &size, NULL));
        /* Without the NUL after it, which would hide a read past the end. */
        g_autofree uint8_t *input = g_memdup2(contents, size);
        g_assert_cmpint(LLVMFuzzerTestOneInput(input, size), ==, 0);
        g_string_append_c(letters, contents[0]);
    }
    for (const FuzzMode *mode = fuzz_modes; mode->letter; mode++)
        if (!strchr(letters->str, mode->letter))
            g_error("the corpus has no input for the mode `%c`", mode->letter);
    return 0;
}
