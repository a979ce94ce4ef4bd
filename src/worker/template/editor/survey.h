/* The requests that only read. */
#pragma once

#include "base/json.h"
#include "worker/template/editor/disk.h"

json_t *survey_digest(Disk *disk, const json_t *request);
json_t *survey_size(Disk *disk);
