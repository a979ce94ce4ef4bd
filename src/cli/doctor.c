#include "base/log.h"
#include "cli/common/output.h"
#include "cli/daemon/host_checks.h"
#include "cli/daemon/options.h"
#include "cli/verbs.h"

#include <stdio.h>
#include <unistd.h>

static bool as_json;

static const Setting settings[] = {
    {"json", SETTING_BOOL, &as_json, "Print the findings as JSON", .is_not_in_file = true},
    {0},
};

static void print_finding(const json_t *finding)
{
    g_autofree char *detail = log_escape(json_get_string(finding, "detail"));
    const char *remedy = json_get_string(finding, "remedy");
    printf("%-9s%-10s%s\n", json_get_string(finding, "result"), json_get_string(finding, "check"),
           detail);
    if (remedy)
        printf("%19s-> %s\n", "", remedy);
}

int verb_doctor(char **argv)
{
    g_autoptr(GError) error = NULL;
    if (!daemon_read_settings(settings,
                              "Usage: space doctor [OPTIONS]\n\nChecks that this host can run "
                              "sandboxes with these settings, and says how to mend each lack. "
                              "Exits with 1 if it cannot.",
                              argv, &error))
        return daemon_report(error);
    if (geteuid() != 0) {
        output_note("this needs root; run it with sudo");
        return EXIT_FAILURE;
    }
    auto_json json_t *findings = json_array();
    host_checks_run(findings);
    int status = EXIT_SUCCESS;
    size_t index = 0;
    const json_t *finding = NULL;
    json_array_foreach (findings, index, finding) {
        if (!as_json)
            print_finding(finding);
        if (g_str_equal(json_get_string(finding, "result"), "failed"))
            status = EXIT_FAILURE;
    }
    if (as_json)
        output_json(findings);
    return status;
}
