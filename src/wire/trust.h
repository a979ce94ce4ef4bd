/* Where REQUEST_TRUST leaves things in the guest. */
#pragma once

/* The root CA alone. From here update-ca-certificates keeps it in the bundle that it rebuilds. */
#define TRUST_ROOT_PATH "/usr/local/share/ca-certificates/space-egress.crt"
/* The system's authorities and the root: as PEM, and as a Java keystore with no password. */
#define TRUST_BUNDLE_PATH "/etc/ssl/certs/ca-certificates.crt"
#define TRUST_KEYSTORE_PATH "/etc/ssl/space-egress.jks"
/* For PYTHONPATH: it has a sitecustomize module that makes certifi name that bundle. */
#define TRUST_PYTHON_PATH "/run/space/python"
