#include "control/operation/job.h"

#include "control/node/node.h"
#include "store/replica.h"

void job_set_status(Job *job, json_t *status)
{
    codec_free(job->status);
    job->status = codec_new(&sandbox_status_codec, status);
}

bool job_call(Job *job, const char *method, SandboxCall call, GError **error)
{
    call.sandbox_id = job->sandbox->id;
    replica_await_lease();
    json_t *status = node_ask(job->sandbox->node_id, method, &call, error);
    if (status)
        job_set_status(job, status);
    return status != NULL;
}

bool verb_is_waking(Verb verb)
{
    return verb == VERB_WAKE || verb == VERB_RESUME || verb == VERB_RESTORE || verb == VERB_START;
}
