#include "client/project/send.h"

#include "base/file.h"
#include "client/project/files.h"
#include "client/project/guest.h"

#include <stdio.h>

#define UPLOAD_PATH "/tmp/.space-project"
#define FILE_BYTES_MAX (64 << 20)
#define REF_FORMAT "--format=%(if)%(symref)%(then)%(else)%(objectname) %(refname)%(end)"
#define KEPT_SETTINGS                                                                              \
    "^(user\\.(name|email)|core\\.(autocrlf|eol|filemode)|remote\\..*\\.(url|promisor))$"

static char *write_tree(const Repository *repository, const char *name, const GString *entries,
                        const GString *paths, GError **error)
{
    const Git *git = &repository->scratch;
    g_autofree char *index = path_join(git->scratch, name);
    const char *const *add =
        ARGV("--work-tree=.", "update-index", "-z", "--add", "--replace", "--stdin");
    if (!git_do(git, ARGV("update-index", "-z", "--index-info"),
                &(GitStreams){entries, .index = index}, error) ||
        (paths && !git_do(git, add, &(GitStreams){paths, .index = index}, error)))
        return NULL;
    g_autoptr(GString) id = git_run(git, ARGV("write-tree"), &(GitStreams){.index = index}, error);
    return id ? g_strdup(g_strchomp(id->str)) : NULL;
}

/* Where a remote is, without what may be a secret. NULL if it cannot be told, or is a local path.
 */
static char *public_url(const char *url)
{
    if (g_regex_match_simple("^(git@)?[a-z0-9.-]+:[\\w.~/-]+$", url, G_REGEX_CASELESS, 0) &&
        !strstr(url, "://"))
        return g_strdup(url);
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    if (!uri || !g_uri_get_host(uri) || strchr(g_uri_get_path(uri), '@') ||
        !g_strv_contains(ARGV("http", "https", "ssh", "git"), g_uri_get_scheme(uri)))
        return NULL;
    const char *user = g_strcmp0(g_uri_get_userinfo(uri), "git") == 0 ? "git" : NULL;
    return g_uri_join(G_URI_FLAGS_ENCODED, g_uri_get_scheme(uri), user, g_uri_get_host(uri),
                      g_uri_get_port(uri), g_uri_get_path(uri), NULL, NULL);
}

static bool set(const Git *git, const char *key, const char *value, GError **error)
{
    return git_do(git, ARGV("config", "--", key, value), NULL, error);
}

static bool add_remote(const Git *git, const char *key, const char *url, GError **error)
{
    g_autofree char *safe = public_url(url);
    const char *rest = key + strlen("remote.");
    g_autofree char *name = g_strndup(rest, strlen(rest) - strlen(".url"));
    g_autofree char *fetch_key = g_strdup_printf("remote.%s.fetch", name);
    g_autofree char *refspec = g_strdup_printf("+refs/heads/*:refs/remotes/%s/*", name);
    /* A remote's name can itself be a URL. */
    return !safe || strpbrk(name, ":@") ||
           (set(git, key, safe, error) && set(git, fetch_key, refspec, error));
}

static bool copy_settings(const Repository *repository, const Git *made, GError **error)
{
    g_autoptr(GString) settings =
        git_run(&repository->user, ARGV("config", "-z", "--get-regexp", KEPT_SETTINGS), NULL, NULL)
            ?: g_string_new(NULL);
    FOR_EACH_RECORD (record, settings) {
        g_auto(GStrv) pair = g_strsplit(record, "\n", 2);
        const char *value = pair[1] ?: "true";
        if (g_str_has_suffix(pair[0], ".promisor"))
            return fail(error, ERROR_PRECONDITION,
                        "this is a partial clone, which lacks some of its history; use a full or "
                        "a shallow one");
        if (!(g_str_has_suffix(pair[0], ".url") ? add_remote : set)(made, pair[0], value, error))
            return false;
    }
    return set(made, "core.bare", "false", error);
}

static bool put_file(const Git *made, const char *name, const char *text, GError **error)
{
    g_autofree char *path = path_join(made->scratch, name);
    return file_write(path, text, strlen(text), 0644, error);
}

static char *read_if_there(const char *directory, const char *name, GError **error)
{
    g_autofree char *path = g_canonicalize_filename(name, directory);
    return file_exists(path) ? file_read(path, FILE_BYTES_MAX, NULL, error) : g_strdup("");
}

/* The sandbox must ignore what the user's git does, or such files would come back. */
static bool copy_excludes(const Repository *repository, const Git *made, GError **error)
{
    const char *folder = geteuid() == getuid() ? g_getenv("XDG_CONFIG_HOME") : NULL;
    g_autofree char *usual = path_join(folder && *folder ? folder : "~/.config", "git/ignore");
    g_autofree char *path = git_line(
        &repository->user, ARGV("config", "--path", "--default", usual, "core.excludesFile"), NULL);
    g_autofree char *global =
        path && *path ? read_if_there(repository->top, path, error) : g_strdup("");
    g_autofree char *local =
        global ? read_if_there(repository->common_dir, "info/exclude", error) : NULL;
    if (!local)
        return false;
    /* git skips a byte-order mark only at the start of a file. */
    g_autofree char *both =
        g_strconcat(global, "\n", local + (g_str_has_prefix(local, "\xef\xbb\xbf") ? 3 : 0), NULL);
    return put_file(made, "info/exclude", both, error);
}

static bool copy_history(const Project *project, const Git *made, GError **error)
{
    const Repository *repository = project->repository;
    g_autofree char *listed = git_line(
        &repository->user,
        ARGV("for-each-ref", REF_FORMAT, "refs/heads", "refs/tags", "refs/remotes"), error);
    g_autofree char *shallow =
        listed ? read_if_there(repository->common_dir, "shallow", error) : NULL;
    if (!shallow)
        return false;
    g_autoptr(GString) refs = g_string_new(NULL);
    g_autoptr(GString) wanted = g_string_new(project->head);
    g_string_append_printf(wanted, "%s%s\n%s\n", project->head ? "\n" : "", project->base,
                           project->staged);
    g_auto(GStrv) lines = g_strsplit(listed, "\n", -1);
    for (char **line = lines; *line; line++) {
        if (!**line)
            continue;
        g_string_append_printf(refs, "%s\n", *line);
        g_string_append_printf(wanted, "%.*s\n", (int)strcspn(*line, " "), *line);
    }
    g_autofree char *branch = git_line(&repository->user, ARGV("symbolic-ref", "HEAD"), NULL);
    g_autofree char *head = g_strconcat(branch ? "ref: " : "", branch ?: project->head, "\n", NULL);
    g_autofree char *pack = path_join(made->scratch, "objects/pack/pack");
    return git_do(&repository->scratch,
                  ARGV("pack-objects", "-q", "--revs", "--delta-base-offset", "--window=0", pack),
                  &(GitStreams){wanted}, error) &&
           put_file(made, "packed-refs", refs->str, error) && put_file(made, "HEAD", head, error) &&
           (!*shallow || put_file(made, "shallow", shallow, error));
}

static char *upload_folder(const Repository *repository)
{
    return path_join(repository->scratch.scratch, "upload");
}

Project *project_pack(const char *directory, GError **error)
{
    g_autoptr(Project) project = g_new0(Project, 1);
    const Repository *repository = project->repository = repository_open(directory, error);
    if (!repository)
        return NULL;
    Owner owner = repository->user.owner;
    SCOPE_AS_OWNER(owner);
    g_autofree char *upload = upload_folder(repository);
    g_autofree char *fresh = git_scratch_new(owner, repository->object_format, error);
    if (!fresh || !(rename(fresh, upload) == 0 || fail_errno(error, "cannot make %s", upload)))
        return NULL;
    Git made = {owner, upload, upload};
    project->head = git_line(&repository->user, ARGV("rev-parse", "--verify", "HEAD"), NULL);
    g_auto(WorkingFiles) files = {0};
    bool is_good =
        copy_settings(repository, &made, error) && copy_excludes(repository, &made, error) &&
        working_files_list(repository, &files, error) &&
        (project->staged = write_tree(repository, "staged", files.staged, NULL, error)) &&
        (project->base = write_tree(repository, "base", files.unwatched, files.paths, error)) &&
        copy_history(project, &made, error) && project_mark(project, error);
    return is_good ? g_steal_pointer(&project) : NULL;
}

bool project_send(Project *project, Copy *copy, const char *workdir, GError **error)
{
    project->client = copy->client;
    project->sandbox_id = g_strdup(copy->sandbox_id);
    g_autofree char *upload = upload_folder(project->repository);
    copy->source = upload;
    copy->destination = UPLOAD_PATH;
    bool is_sent = copy_directory_in(copy, error);
    copy->source = NULL;
    git_scratch_remove(project->repository->user.owner, upload);
    return is_sent &&
           guest_script_run(project, "/",
                            ARGV("setup", workdir, UPLOAD_PATH, project->repository->object_format,
                                 project->base, project->staged),
                            -1, error);
}
