#include "agent/environment/published.h"

#include "agent/replace.h"
#include "agent/system.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define PAM_LINE_MAX 1000
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789"

typedef struct {
    const char *name; /* not terminated */
    int name_length;
    const char *value;
} Variable;

/* False for a name that a shell cannot set, or that belongs to the user who logs in. */
static bool split(const char *text, Variable *ret)
{
    static const char *const personal[] = {
        "HOME=", "USER=", "LOGNAME=", "SHELL=", "TERM=", "PWD=", "UID=", "EUID=", "PPID=", NULL};
    size_t length = strspn(text, NAME_CHARACTERS);
    *ret = (Variable){text, (int)length, text + length + 1};
    return length > 0 && text[length] == '=' && (text[0] < '0' || text[0] > '9') &&
           !variables_find(personal, text);
}

/* pam_env and sudo read a line at a time, know no escapes, and take any # for a comment. */
static bool fits_a_line(Variable variable)
{
    return !strpbrk(variable.value, "#\n\r") && strlen(variable.name) < PAM_LINE_MAX;
}

static void put_for_shell(FILE *file, Variable variable)
{
    if (strncmp(variable.name, "PATH=", strlen("PATH=")) == 0)
        fputs("export " LOGIN_PATH_VARIABLE "='", file);
    else
        fprintf(file, "export %.*s='", variable.name_length, variable.name);
    for (const char *at = variable.value; *at; at++)
        if (*at == '\'')
            fputs("'\\''", file);
        else
            putc_unlocked(*at, file);
    fputs("'\n", file);
}

static void put_for_pam(FILE *file, Variable variable)
{
    if (fits_a_line(variable))
        fprintf(file, "%.*s='%s'\n", variable.name_length, variable.name, variable.value);
}

/* env_keep lets sudo's caller choose the value, so it is only for what env_file cannot carry. */
static void put_for_sudo(FILE *file, Variable variable)
{
    if (!fits_a_line(variable))
        fprintf(file, "Defaults env_keep += \"%.*s\"\n", variable.name_length, variable.name);
}

typedef struct {
    const char *path;
    mode_t mode;
    const char *start;
    void (*put)(FILE *file, Variable variable);
    char *text; /* as last written */
} Format;

static Format formats[] = {
    {PUBLISHED_SHELL_PATH, 0644, "", put_for_shell},
    {PUBLISHED_PAM_PATH, 0644, "", put_for_pam},
    /* A command's own choice of these passes too. Not Java's or Python's: they run code. */
    {PUBLISHED_SUDOERS_FOLDER "/variables", 0440,
     "Defaults env_keep += \"SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT "
     "GIT_SSL_CAINFO AWS_CA_BUNDLE NODE_EXTRA_CA_CERTS DENO_CERT\"\n",
     put_for_sudo},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_stale;

static char *render(const Format *format, const char *const *variables)
{
    char *text = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    if (!file)
        return NULL;
    Variable variable;
    fputs(format->start, file);
    for (const char *const *next = variables; *next; next++)
        if (split(*next, &variable))
            format->put(file, variable);
    for (const char *const *next = defaults_for_all(); *next; next++)
        if (!variables_find(variables, *next) && split(*next, &variable))
            format->put(file, variable);
    fclose(file);
    return text;
}

static bool write_text(const Format *format, const char *text)
{
    return replace_file_with_mode(format->path, text, strlen(text), format->mode);
}

static bool write_format(Format *format, const char *const *variables)
{
    char *text = render(format, variables);
    bool is_written =
        text && ((format->text && strcmp(format->text, text) == 0) || write_text(format, text));
    free(is_written ? format->text : text);
    if (is_written)
        format->text = text;
    return is_written;
}

/* FNV-1a. Nearly every command brings the same variables as the one before it. */
static uint64_t hash_variables(const char *const *variables)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *variables; variables++) {
        const char *at = *variables;
        do
            hash = (hash ^ (uint8_t)*at) * UINT64_C(0x100000001b3);
        while (*at++);
    }
    return hash;
}

void published_update(const char *const *variables)
{
    static uint64_t published_hash;
    uint64_t hash = hash_variables(variables);
    pthread_mutex_lock(&lock);
    if (hash != published_hash) {
        bool is_done = true;
        for (size_t i = 0; i < COUNT_OF(formats); i++)
            is_done &= write_format(&formats[i], variables);
        published_hash = is_done ? hash : 0;
    }
    is_stale = false;
    pthread_mutex_unlock(&lock);
}

void published_warm_up(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        free(render(&formats[i], (const char *[]){"WARM=up", NULL}));
        if (formats[i].text)
            write_text(&formats[i], formats[i].text);
    }
    pthread_mutex_unlock(&lock);
}

void published_mark_stale(void)
{
    is_stale = true;
}

bool published_is_stale(void)
{
    return is_stale;
}

void serve_variables(Connection *connection, Frame *request)
{
    auto_free const char **variables = frame_get_strings(request, PROCESS_VARIABLES_MAX);
    if (!request_is_sound(connection, request))
        return;
    published_update(variables);
    reply_ok(connection);
}
