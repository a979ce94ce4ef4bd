#include "api/e2b/steps.h"

#include "api/e2b/names.h"

#include <string.h>

#define BASE_PLACE "base"
#define BASE_IMAGE "e2bdev/base"
#define FULL_BASE "base:e2bdev" /* what `space template base` has built */
#define USER "user"
#define HOME "/home/" USER

/* Programs for E2B count on a user with sudo, and its ready checks on a few tools. */
static const char provision[] =
    "for tool in bash sudo curl git ss pgrep; do\n"
    "  command -v $tool >/dev/null || missing=\"$missing $tool\"\n"
    "done\n"
    "[ -z \"$missing\" ] || {\n"
    "  command -v apt-get >/dev/null && apt-get -qq update &&\n"
    "  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \\\n"
    "    bash sudo curl ca-certificates git iproute2 procps\n"
    "} || echo \"the image lacks$missing, which could not be installed\"\n"
    "set -e\n"
    "mkdir -p /etc/sudoers.d " HOME "\n"
    "echo '" USER " ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/" USER "\n"
    "grep -qs '^" USER ":' /etc/passwd && exit\n"
    "id=1000\n"
    "while grep -qs \":$id:\" /etc/passwd /etc/group; do id=$((id + 1)); done\n"
    "echo \"" USER ":*:$id:$id::" HOME ":/bin/bash\" >>/etc/passwd\n"
    "echo \"" USER ":x:$id:\" >>/etc/group\n"
    "chown $id:$id " HOME "\n";

typedef struct {
    Plan *plan;
    Release *parent; /* if it starts from a template */
    char *user;      /* the present one, who owns what is copied */
} Planner;

static void planner_done(Planner *planner)
{
    plan_free(planner->plan);
    codec_free(planner->parent);
    g_free(planner->user);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Planner, planner_done)

char *e2b_blob_name(const char *files_hash)
{
    return g_strconcat("e2b:", files_hash, NULL);
}

/* These come first, so no limit is in their way. */
static Step *add_own(Plan *plan, StepKind kind, const char *title, const char *word)
{
    Step *step = plan_add_step(plan, kind, BASE_PLACE, title, NULL);
    step_add_word(step, word);
    return step;
}

static bool start_from_template(Planner *planner, const Caller *caller, const char *name,
                                GError **error)
{
    TemplateReference reference;
    if (!e2b_name_resolve(caller, name, &reference, error))
        return false;
    g_autofree char *origin = e2b_name_format(&reference);
    planner->parent = template_resolve(caller->organization_id, origin, error);
    const Release *release = planner->parent;
    if (!release || !plan_add_stage(planner->plan, ORIGIN_TEMPLATE, origin, BASE_PLACE, error))
        return false;
    planner->user = g_strdup(release->default_user);
    if (!release->workdir && g_strcmp0(planner->user, USER) == 0)
        add_own(planner->plan, STEP_WORKDIR, "WORKDIR " HOME, HOME);
    return true;
}

static bool start_from_image(Planner *planner, const char *image, GError **error)
{
    Plan *plan = planner->plan;
    if (!plan_add_stage(plan, ORIGIN_IMAGE, image, BASE_PLACE, error))
        return false;
    add_own(plan, STEP_RUN, "adding the user and tools", provision)->user = g_strdup("0");
    add_own(plan, STEP_USER, "USER " USER, USER);
    add_own(plan, STEP_WORKDIR, "WORKDIR " HOME, HOME);
    planner->user = g_strdup(USER);
    return true;
}

static bool read_origin(Planner *planner, const Caller *caller, const json_t *body, GError **error)
{
    const char *template = NULL;
    const char *image = BASE_IMAGE;
    if (!json_read_string(body, "fromTemplate", JSON_OPTIONAL, &template, error) ||
        !json_read_string(body, "fromImage", JSON_OPTIONAL, &image, error))
        return false;
    if (!template && (g_str_equal(image, BASE_IMAGE) || g_str_equal(image, BASE_IMAGE ":latest"))) {
        g_autoptr(Release) full = template_resolve(caller->organization_id, FULL_BASE, NULL);
        template = full ? FULL_BASE : "seed";
    }
    if (template ? !start_from_template(planner, caller, template, error)
                 : !start_from_image(planner, image, error))
        return false;
    /* A login shell, as for commands: installers put their tools on the PATH in a profile. */
    Step *shell = add_own(planner->plan, STEP_SHELL, "SHELL /bin/bash -l -c", "/bin/bash");
    step_add_word(shell, "-l");
    step_add_word(shell, "-c");
    return true;
}

typedef struct {
    const char *name;
    StepKind kind;
    size_t word_count; /* the arguments after these say how; 0 for pairs without end */
} StepForm;

static const StepForm forms[] = {
    {"COPY", STEP_COPY, 2},       {"RUN", STEP_RUN, 1},   {"ENV", STEP_ENV, 0},
    {"WORKDIR", STEP_WORKDIR, 1}, {"USER", STEP_USER, 1},
};

static const StepForm *find_form(const char *type, const json_t *arguments, GError **error)
{
    size_t count = json_array_size(arguments);
    bool are_strings = true;
    for (size_t i = 0; i < count; i++)
        are_strings &= json_is_string(json_array_get(arguments, i));
    for (const StepForm *form = forms; form < forms + G_N_ELEMENTS(forms); form++) {
        if (g_ascii_strcasecmp(form->name, type) != 0)
            continue;
        if (are_strings && (form->word_count ? count >= form->word_count : count % 2 == 0))
            return form;
        error_set(error, ERROR_INVALID, "the `args` do not fit a %s step", form->name);
        return NULL;
    }
    error_set(error, ERROR_INVALID, "steps of the type `%.40s` are not supported", type);
    return NULL;
}

/* NULL for one that is absent or empty. */
static char *copy_argument(const json_t *arguments, size_t index)
{
    const char *text = json_string_value(json_array_get(arguments, index));
    return text && *text ? g_strdup(text) : NULL;
}

static bool finish_copy(const Planner *planner, Step *step, const json_t *json, GError **error)
{
    const char *hash = NULL;
    if (!json_read_string(json, "filesHash", JSON_REQUIRED, &hash, error))
        return false;
    step->archive_digest = e2b_blob_name(hash);
    step->mode = copy_argument(json_object_get(json, "args"), 3);
    if (!step->user)
        step->user = g_strdup(planner->user);
    /* What a pattern matches goes into a folder, even one that is named with no last slash. */
    char **words = (char **)step->words->pdata;
    if (strpbrk(words[0], "*?[")) {
        g_autofree char *bare = words[1];
        words[1] = g_strconcat(bare, "/", NULL);
    }
    return true;
}

static bool read_step(Planner *planner, const json_t *json, const char *place, GError **error)
{
    const char *type = NULL;
    json_t *arguments = NULL;
    const StepForm *form = NULL;
    if (!json_read_string(json, "type", JSON_REQUIRED, &type, error) ||
        !json_read_array(json, "args", JSON_REQUIRED, &arguments, error) ||
        !(form = find_form(type, arguments, error)))
        return false;
    const char *first = json_string_value(json_array_get(arguments, 0));
    g_autofree char *title = g_strjoin(" ", form->name, first, NULL);
    Step *step = plan_add_step(planner->plan, form->kind, place, title, error);
    if (!step || !json_read_bool(json, "force", JSON_OPTIONAL, &step->is_forced, error))
        return false;
    size_t count = form->word_count ? form->word_count : json_array_size(arguments);
    for (size_t i = 0; i < count; i++)
        step_add_word(step, json_string_value(json_array_get(arguments, i)));
    step->syntax = form->kind == STEP_ENV ? WORDS_DOCUMENT : WORDS_LITERAL;
    /* As in E2B. Its SDKs also turn a Dockerfile's ARG into such a step. */
    step->is_build_only = form->kind == STEP_ENV;
    step->user = copy_argument(arguments, count);
    if (form->kind == STEP_USER) {
        g_free(planner->user);
        planner->user = g_strdup(first);
    }
    return form->kind != STEP_COPY || finish_copy(planner, step, json, error);
}

Plan *e2b_plan_read(const Caller *caller, const json_t *body, Release **ret_parent, GError **error)
{
    g_auto(Planner) planner = {plan_new()};
    json_t *steps = NULL;
    if (!json_read_array(body, "steps", JSON_OPTIONAL, &steps, error) ||
        !read_origin(&planner, caller, body, error))
        return NULL;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        g_autofree char *place = g_strdup_printf("%zu", i + 1);
        if (!read_step(&planner, json_array_get(steps, i), place, error)) {
            error_prefix(error, "step %s", place);
            return NULL;
        }
    }
    *ret_parent = g_steal_pointer(&planner.parent);
    return g_steal_pointer(&planner.plan);
}
