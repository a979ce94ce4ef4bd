#include "rpc/file_calls.h"

const Codec archive_call_codec =
    CODEC(ArchiveCall, FIELD(ArchiveCall, name), FIELD(ArchiveCall, archive_id),
          FIELD(ArchiveCall, parents), FIELD(ArchiveCall, image));

const Codec blank_disk_codec = CODEC(BlankDisk, FIELD(BlankDisk, size_mib),
                                     FIELD(BlankDisk, file_bytes), FIELD(BlankDisk, file_count));

const Codec image_call_codec =
    CODEC(ImageCall, FIELD(ImageCall, image), FIELD(ImageCall, blob), FIELD(ImageCall, name),
          FIELD(ImageCall, sandbox_id), FIELD(ImageCall, max_size), FIELD(ImageCall, is_passing),
          FIELD(ImageCall, request), FIELD(ImageCall, source), FIELD(ImageCall, base),
          FIELD_NESTED(ImageCall, blank, "blank", &blank_disk_codec));
