/* An S3 bucket. Each request is signed with its body's SHA-256, which the server checks, and is
 * tried again for a minute while the server is down or overloaded. */
#pragma once

#include "base/json.h"

#define DATA_KEY_SIZE 32

/* A connection, for one thread at a time. */
typedef struct Bucket Bucket;

/* This process's bucket, as a Bucket of rpc/cluster_methods.h. Each request is signed with the keys
 * that it has at that moment, so a long transfer outlasts any that expire. Both copy. */
void bucket_configure(const json_t *settings);
json_t *bucket_settings(void);

Bucket *bucket_open(GError **error);
void bucket_free(Bucket *bucket);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bucket, bucket_free)
/* The key that all in the bucket is encrypted with. */
const uint8_t *bucket_data_key(const Bucket *bucket);

bool bucket_put(Bucket *bucket, const char *key, const GByteArray *data, GError **error);
/* A `size` of 0 gets it all. */
GByteArray *bucket_get(Bucket *bucket, const char *key, uint64_t offset, uint64_t size,
                       GError **error);
/* True also if there is none. */
bool bucket_delete(Bucket *bucket, const char *key, GError **error);

/* The text of the first element of that name, near the start of a reply of AWS's; or NULL. */
char *xml_find_element(const void *reply, size_t size, const char *name);

/* An object that is written as it is made: in parts, unless it stays small. */
typedef struct Upload Upload;
Upload *upload_new(Bucket *bucket, const char *key);
bool upload_add(Upload *upload, const GByteArray *data, GError **error);
bool upload_finish(Upload *upload, GError **error);
/* Has the server drop the parts of one that was not finished. */
void upload_free(Upload *upload);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Upload, upload_free)
