/* `space apply` on real files in a scratch folder, with a stand-in for git that refuses nothing.
 *
 * Each line is a file: `TREES KIND PATH [CONTENTS]`. TREES is a digit, the sum of 1 for the tree
 * that went into the sandbox, 2 for the user's working tree and 4 for the tree that the guest
 * sends. KIND is `x` for a program, `l` for a link, and else for a plain file. */
#pragma once

#include "fuzz.h"

void project_script_apply(FuzzInput input);
