#pragma once

/* `space template build`. */
int verb_template_build(char **argv);
