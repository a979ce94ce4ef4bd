#include "model/desktop.h"

#include "model/fields.h"

#include <string.h>

#define COORDINATE_MAX 32767
#define COUNT_MAX 100
#define FIRST_SCROLL_BUTTON 4

/* Each list is in the order of the values that it stands for. */
static const char *const types[] = {"move", "click", "drag", "scroll", "type", "key", NULL};
static const char *const buttons[] = {"left", "middle", "right", NULL};
static const char *const directions[] = {"up", "down", "left", "right", NULL};
static const char *const members[][7] = {
    [DESKTOP_MOVE] = {"type", "x", "y"},
    [DESKTOP_CLICK] = {"type", "x", "y", "button", "count"},
    [DESKTOP_DRAG] = {"type", "x", "y", "to_x", "to_y", "button"},
    [DESKTOP_SCROLL] = {"type", "x", "y", "direction", "count"},
    [DESKTOP_TYPE] = {"type", "text"},
    [DESKTOP_KEY] = {"type", "keys", "count"},
};

/* Its index; the first choice is the default. */
static bool read_choice(const json_t *json, const char *key, JsonNeed need,
                        const char *const *choices, int *ret, GError **error)
{
    const char *given = choices[0];
    if (!json_read_string(json, key, need, &given, error))
        return false;
    for (*ret = 0; choices[*ret]; (*ret)++)
        if (g_str_equal(choices[*ret], given))
            return true;
    g_autofree char *list = g_strjoinv(", ", (char **)choices);
    return fail_field(error, key, "`%s` must be one of %s", key, list);
}

static bool read_point(const json_t *json, const char *x_key, const char *y_key, JsonNeed need,
                       int64_t *ret_x, int64_t *ret_y, GError **error)
{
    return json_read_int(json, x_key, need, 0, COORDINATE_MAX, ret_x, error) &&
           json_read_int(json, y_key, need, 0, COORDINATE_MAX, ret_y, error) &&
           ((*ret_x < 0) == (*ret_y < 0) ||
            fail_field(error, x_key, "`%s` and `%s` go together", x_key, y_key));
}

static bool read_details(const json_t *json, DesktopAction *action, GError **error)
{
    bool scrolls = action->type == DESKTOP_SCROLL;
    if (!(scrolls
              ? read_choice(json, "direction", JSON_REQUIRED, directions, &action->button, error)
              : read_choice(json, "button", JSON_OPTIONAL, buttons, &action->button, error)))
        return false;
    action->button += scrolls ? FIRST_SCROLL_BUTTON : 1;
    if (action->type == DESKTOP_DRAG)
        return read_point(json, "to_x", "to_y", JSON_REQUIRED, &action->to_x, &action->to_y, error);
    if (action->type == DESKTOP_TYPE)
        return json_read_string(json, "text", JSON_REQUIRED, &action->text, error);
    return action->type != DESKTOP_KEY ||
           (json_read_string(json, "keys", JSON_REQUIRED, &action->text, error) &&
            (g_regex_match_simple("^\\w{1,64}(\\+\\w{1,64}){0,7}\\z", action->text, G_REGEX_RAW,
                                  0) ||
             fail_field(error, "keys",
                        "`keys` must be X's names of keys, joined by +, such as ctrl+plus")));
}

static bool read_action(const json_t *json, DesktopAction *ret, GError **error)
{
    int type = 0;
    if (!json_is_object(json))
        return fail(error, ERROR_SHAPE, "it must be an object");
    if (!read_choice(json, "type", JSON_REQUIRED, types, &type, error))
        return false;
    *ret = (DesktopAction){type, .x = -1, .y = -1, .count = 1};
    return json_check_members(json, members[type], error) &&
           read_point(json, "x", "y", type == DESKTOP_MOVE ? JSON_REQUIRED : JSON_OPTIONAL, &ret->x,
                      &ret->y, error) &&
           json_read_int(json, "count", JSON_OPTIONAL, 1, COUNT_MAX, &ret->count, error) &&
           read_details(json, ret, error);
}

static bool read_actions(const json_t *json, GArray *actions, GError **error)
{
    json_t *list = NULL;
    if (!json_read_array(json, "actions", JSON_REQUIRED, &list, error))
        return false;
    if (json_array_size(list) < 1 || json_array_size(list) > DESKTOP_ACTIONS_MAX)
        return fail_field(error, "actions", "`actions` must have from 1 to %d items",
                          DESKTOP_ACTIONS_MAX);
    size_t text_size = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        DesktopAction action;
        if (!read_action(json_array_get(list, i), &action, error))
            return fail_prefix(error, "`actions[%zu]`", i);
        text_size += action.text ? strlen(action.text) : 0;
        g_array_append_val(actions, action);
    }
    return text_size <= DESKTOP_TEXT_MAX ||
           fail_field(error, "actions", "the actions have over %d bytes of text", DESKTOP_TEXT_MAX);
}

GArray *desktop_actions_read(const json_t *json, GError **error)
{
    g_autoptr(GArray) actions = g_array_new(false, false, sizeof(DesktopAction));
    return read_actions(json, actions, error) ? g_steal_pointer(&actions) : NULL;
}
