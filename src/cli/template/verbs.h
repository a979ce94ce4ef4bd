#pragma once

#include "client/client.h"

/* `space template build`. */
int verb_template_build(char **argv);
/* A recipe's `build_config`, from shape_options. */
json_t *build_config_from_options(GError **error);

/* `space template base` and `space template interpreter`. */
bool template_build_base(Client *client, char **arguments, GError **error);
extern const GOptionEntry interpreter_options[];
bool template_build_interpreter(Client *client, char **arguments, GError **error);

/* `space template browser` and `space template desktop`. */
extern const GOptionEntry graphical_options[];
bool template_build_browser(Client *client, char **arguments, GError **error);
bool template_build_desktop(Client *client, char **arguments, GError **error);
