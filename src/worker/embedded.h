/* The programs that `space` carries inside itself, so that one file is the whole product. */
#pragma once

#include "base/embedded.h"

extern const EmbeddedFile embedded_agent[];
extern const EmbeddedFile embedded_gateway[];
extern const EmbeddedFile embedded_editor[];
extern const EmbeddedFile embedded_qemu_preload[];
