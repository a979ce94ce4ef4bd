/* From one filesystem to another. The requests are those of rpc/image_methods.h. */
#pragma once

#include "base/json.h"
#include "worker/template/editor/disk.h"

/* `source` is NULL if the request has only documents. */
void copy_files(Disk *source, Disk *target, const json_t *request);
/* The file or folder `from` as it is, so that it becomes `to`. */
void copy_tree(Disk *source, const char *from, Disk *target, const char *to);
