/* What the api may ask of a worker about root filesystems (images) and the files that they are made
 * from (blobs). The caller names both, with "sha256:" and 64 hex digits, and never reuses a name.
 * Neither changes once it is made, and a failure leaves nothing. */
#pragma once

/* {blob, [is_passing]} -> {}. After one event the caller writes pieces, each a 32-bit little-endian
 * length and that many bytes. An empty piece ends them. A passing blob need not survive a crash. */
#define WORKER_BLOB_PUT "blob.put"
#define BLOB_PIECE_BYTES_MAX (1 << 20)
/* {blob, max_size} -> {data_base64} */
#define WORKER_BLOB_GET "blob.get"
/* {sandbox_id, image} -> {}: makes an image of a stopped sandbox's disk. */
#define WORKER_IMAGE_CAPTURE "image.capture"
/* {request, [source], [image, and base or blank]} -> {reply_base64}
 *
 * Runs the disk editor in a jail. It reads `source`, an image or a blob, and changes a copy of the
 * image `base`, or an empty filesystem, which becomes `image` if it succeeds. The worker reads
 * neither `request` nor the reply. It sends {} events meanwhile, and gives up if the caller does.
 * `blank` is {size_mib, [file_bytes, file_count]}: that size, or less if so many files need less.
 */
#define WORKER_IMAGE_EDIT "image.edit"
/* {image} -> {digest, size_bytes}, of the filesystem's bytes. */
#define WORKER_IMAGE_DIGEST "image.digest"
/* {} -> {names}, of images and blobs */
#define WORKER_IMAGE_LIST "image.list"
/* {name} -> {}, also if there is no such image or blob. Sandboxes made from it are not harmed. */
#define WORKER_IMAGE_DELETE "image.delete"

/* The editor's requests are JSON text, with an `action`. Its reply is {error} or has `used_bytes`.
 *
 * layer    Applies the source, a layer of an image.
 * archive  Unpacks the source, a tar archive.
 * file     {name}: stores the source as that file.
 * clone    Copies all of the source.
 * copy     {sources, documents: [{name, base64}], destination, keeps_owners, extracts, [owner],
 *          [mode or symbolic_mode], [excludes], [keeps_parents]}: a Dockerfile's COPY or ADD.
 *          editor/selection.h explains the last two.
 * graft    {from, to}: copies that file or folder of the source as it is.
 * folder   {path, [owner], [mode]}: makes it, with the folders above it.
 * remove   {name}: of the root folder, with all below it. Then as `trim`.
 * trim     Erases the blocks that no file has.
 * digest   {sources, [excludes], [keeps_parents]} -> {digest}, of all that `copy` would read but
 * the times. measure  -> {file_bytes, file_count}, of the source. */
