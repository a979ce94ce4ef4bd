#include "unit.h"

#include "docker/container/mounts.h"
#include "docker/container/ports.h"

/* Single quotes stand for double ones. */
static json_t *parse(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    json_t *json = json_loads(quoted, JSON_DECODE_ANY, NULL);
    assert_non_null(json);
    return json;
}

static void assert_json(json_t *taken, const char *text)
{
    auto_json json_t *found = taken;
    auto_json json_t *expected = parse(text);
    g_autofree char *one = json_dumps(found, JSON_SORT_KEYS | JSON_ENCODE_ANY);
    g_autofree char *other = json_dumps(expected, JSON_SORT_KEYS | JSON_ENCODE_ANY);
    assert_string_equal(one, other);
}

/* All that a create checks before it asks the server. */
static ContainerSpec *read_create(const char *members, GError **error)
{
    auto_json json_t *settings = parse(
        "{'entrypoint': ['enter'], 'cmd': ['command'], 'labels': {'a': 'image', 'b': 'image'},"
        " 'health_check': {'test': ['CMD-SHELL', 'check'], 'interval_ms': 2000, 'retries': 7}}");
    auto_json json_t *env = parse("{'A': 'image', 'B': 'image'}");
    DockerImage image = {.id = "sha256:0", .env = env, .config = image_config_decode(settings)};
    g_autofree char *text = g_strdup_printf("{'Image': 'i'%s%s}", *members ? "," : "", members);
    auto_json json_t *body = parse(text);
    auto_json json_t *warnings = json_array();
    g_autoptr(ContainerSpec) spec = spec_from_request(body, &image, warnings, error);
    auto_json json_t *ports = spec ? ports_wanted(spec, error) : NULL;
    return ports && mounts_parse(spec, NULL, warnings, error) ? g_steal_pointer(&spec) : NULL;
}

UNIT_TEST(the_command_is_joined_as_in_docker)
{
    static const char *const cases[][2] = {
        {"", "['enter', 'command']"},
        {"'Entrypoint': null, 'Cmd': []", "['enter', 'command']"},
        {"'Cmd': 'own'", "['enter', 'own']"},
        {"'Entrypoint': ['own']", "['own']"},
        {"'Entrypoint': []", "['command']"},
        {"'Entrypoint': [''], 'Cmd': ['own']", "['own']"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(ContainerSpec) spec = read_create(cases[i][0], NULL);
        assert_json(spec_command(spec), cases[i][1]);
    }
}

UNIT_TEST(the_request_wins_key_by_key)
{
    g_autoptr(ContainerSpec) spec =
        read_create("'Env': ['A=o=wn'], 'Labels': {'a': ''},"
                    "'Healthcheck': {'Test': null, 'Interval': 0, 'Timeout': 1500000000},"
                    "'HostConfig': {'NanoCpus': 1500000000, 'Memory': 1000}",
                    NULL);
    assert_json(variables_from_list(spec->config.env), "{'A': 'o=wn', 'B': 'image'}");
    assert_json(json_incref(spec->config.labels), "{'a': '', 'b': 'image'}");
    assert_json(spec_resources(spec, NULL), "{'vcpu': 2, 'memory_mib': 512}");
    auto_json json_t *service = spec_service(spec, "main");
    assert_json(json_incref(json_object_get(service, "health_check")),
                "{'command': ['/bin/sh', '-c', 'check'], 'interval': '2s', 'timeout': '1.5s',"
                " 'retries': 7}");
}

UNIT_TEST(bad_requests_name_their_fault)
{
    static const char *const cases[][2] = {
        {"'Entrypoint': ['']", "no command"},
        {"'Cmd': [1]", "`Cmd` must be an array of strings"},
        {"'Labels': {'a': null}", "`Labels`"},
        {"'User': 0", "`User`"},
        {"'WorkingDir': 'relative'", "absolute"},
        {"'Hostname': 'a\\nb'", "hostname"},
        {"'StopSignal': 'SIGNONE'", "not a signal"},
        {"'HostConfig': []", "`HostConfig`"},
        {"'HostConfig': {'IpcMode': 'container:a'}", "--ipc=container:a"},
        {"'HostConfig': {'RestartPolicy': {'Name': 'always'}, 'AutoRemove': true}", "AutoRemove"},
        {"'HostConfig': {'PortBindings': {'0/tcp': [{}]}}", "invalid port"},
        {"'HostConfig': {'PortBindings': {'80': [{'HostPort': '9-8'}]}}", "invalid port"},
        {"'HostConfig': {'Binds': ['']}", "invalid volume"},
        {"'HostConfig': {'Binds': ['a:/a:odd']}", "invalid mode"},
        {"'HostConfig': {'Binds': ['a:/a:rshared']}", "propagation rshared"},
        {"'HostConfig': {'Binds': ['a:/a', 'b:/a/']}", "Duplicate"},
        {"'HostConfig': {'Binds': ['a:/proc/a']}", "nothing can be mounted"},
        {"'HostConfig': {'Mounts': [7]}", "types bind, volume and tmpfs"},
        {"'HostConfig': {'Mounts': [{'Type': 'volume'}]}", "absolute"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        assert_null(read_create(cases[i][0], &error));
        assert_true(error_is(error, ERROR_INVALID));
        assert_string_equal(strstr(error->message, cases[i][1]) ? cases[i][1] : error->message,
                            cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_command_is_joined_as_in_docker),
        cmocka_unit_test(the_request_wins_key_by_key),
        cmocka_unit_test(bad_requests_name_their_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
