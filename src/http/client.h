/* The client's side of an exchange. To stream a request, write http_head_format's bytes and then
 * the body. To read the answer's body, use http_body_of_response. */
#pragma once

#include "http/body.h"

/* Connects to the host of an http or https URL; the latter is verified against the system's
 * certificate authorities, or SSL_CERT_FILE. */
Stream *http_connect(const char *url, Deadline deadline, GError **error);
/* The same, but unless the path is NULL, an https server must have the certificate in that file. */
Stream *http_connect_pinned(const char *url, const char *certificate_path, Deadline deadline,
                            GError **error);
/* A request with the target and Host of `url`. */
HttpHead *http_request_for_url(const char *method, const char *url, GError **error);

/* Sends `request` with `body`, which may be NULL, and returns the final head or a 101. */
HttpHead *http_call(Stream *stream, HttpHead *request, const void *body, size_t size,
                    Deadline deadline, GError **error);
