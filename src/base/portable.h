/* Finding our own programs and files, in a build, a package or the portable archive.
 *
 * The archive brings its own C library, so deploy/launcher.c starts each program through the
 * archive's loader. /proc/self/exe is then that loader: never run it or hand it on.
 *
 *   libexec/   the loader, and a launcher for each program
 *   lib/       the programs themselves, their libraries and their data, all side by side
 *   share/     the guest kernel and the seed template */
#pragma once

#define PORTABLE_LOADER "ld-linux-x86-64.so.2"
#define PORTABLE_KERNEL "share/space/kernel"
#define PORTABLE_SEED "share/space/seed.ext4"

/* The path by which to run `space`, `space-server` or a program that is packaged with them. */
char *program_beside_ours(const char *name);
/* Becomes `program`, named "space", with these arguments. On failure it returns, and sets errno. */
void program_exec(const char *program, char **arguments);
/* The path of `name` in the archive; NULL unless we run from one. */
char *portable_path(const char *name);
/* The archive's copy of a program or file that a Debian package has at `path`; or else `path`. */
char *portable_file(const char *path);
/* The host's certificate authorities: Debian's file, or else the one that the launcher found. */
const char *portable_certificates(void);
