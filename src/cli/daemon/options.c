#include "cli/daemon/options.h"

#include "api/api.h"
#include "base/log.h"
#include "cli/daemon/service.h"
#include "cluster/settings.h"
#include "model/network/site.h"
#include "model/network/upstream_proxy.h"
#include "worker/settings.h"
#include "worker/state_dir.h"

#include <stdio.h>
#include <stdlib.h>

const char *daemon_listen_address = "127.0.0.1:8080";

static const Setting daemon_setting_table[] = {
    {"listen", SETTING_STRING, &daemon_listen_address, "The address and port of every API"},
    {0},
};

bool daemon_read_settings(const Setting *own, const char *summary, char **argv, GError **error)
{
    g_autoptr(GPtrArray) tables = g_ptr_array_new();
    if (own)
        g_ptr_array_add(tables, (void *)own);
    g_ptr_array_add(tables, (void *)daemon_setting_table);
    g_ptr_array_add(tables, (void *)cluster_setting_table);
    g_ptr_array_add(tables, (void *)log_settings);
    g_ptr_array_add(tables, (void *)service_setting_table);
    g_ptr_array_add(tables, (void *)worker_setting_table);
    g_ptr_array_add(tables, (void *)network_site_settings);
    g_ptr_array_add(tables, (void *)upstream_proxy_settings);
    for (const Setting *const *table = api_setting_tables; *table; table++)
        g_ptr_array_add(tables, (void *)*table);
    g_ptr_array_add(tables, NULL);
    log_init(argv[0]);
    return config_load((const Setting *const *)tables->pdata, summary, argv, error);
}

bool daemon_load_settings(const Setting *own, const char *summary, char **argv, GError **error)
{
    return daemon_read_settings(own, summary, argv, error) && state_dir_open(error);
}

int daemon_report(const GError *error)
{
    if (!error)
        return EXIT_SUCCESS;
    g_autofree char *message = log_escape(error->message);
    (void)fprintf(stderr, "space: %s\n", message);
    return EXIT_FAILURE;
}
