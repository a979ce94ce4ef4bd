#include "model/network/site.h"

#include "model/network/profile.h"

#include <string.h>

#define SITE_MAX_SIZE 65536

static char **ceiling_texts, **uninspected_texts, **opened_texts, **profile_texts;
static const char *profile_path;

const Setting network_site_settings[] = {
    {"egress-ceiling", SETTING_LIST, (void *)&ceiling_texts,
     "Destinations and profiles that no sandbox's policy may exceed"},
    {"egress-uninspected", SETTING_LIST, (void *)&uninspected_texts,
     "Under a ceiling, the destinations that a policy may exempt from TLS interception"},
    {"egress-open", SETTING_LIST, (void *)&opened_texts,
     "Private ranges that policies may reach; an address of this host needs its :port"},
    {"egress-profile", SETTING_LIST, (void *)&profile_texts,
     "A named list of destinations: NAME=DESTINATION DESTINATION ..."},
    {"egress-profile-file", SETTING_STRING, (void *)&profile_path,
     "A JSON file of profiles, whose destinations may be limited to some requests"},
    {0},
};

json_t *network_profiles_from_settings(GError **error)
{
    auto_json json_t *profiles = profiles_shipped();
    if (profile_path && !profiles_add_file(profiles, profile_path, error)) {
        error_prefix(error, "egress-profile-file");
        return NULL;
    }
    for (char **text = profile_texts; text && *text; text++) {
        if (!profiles_add_text(profiles, *text, error)) {
            error_prefix(error, "egress-profile");
            return NULL;
        }
    }
    return g_steal_pointer(&profiles);
}

static NetworkSite *site_new(void)
{
    NetworkSite *site = g_atomic_rc_box_new0(NetworkSite);
    *site = (NetworkSite){destinations_new(), destinations_new(), destinations_new()};
    return site;
}

static bool add_all(GPtrArray *list, const json_t *entries, GError **error)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        Destination *destination = destination_from_json(json_array_get(entries, i), error);
        if (!destination)
            return false;
        destination_make_grant(destination);
        g_ptr_array_add(list, destination);
    }
    return true;
}

static bool add_text(GPtrArray *list, char *text, const json_t *profiles, GError **error)
{
    if (!profiles || !profile_is_name(text))
        return destinations_add_texts(list, (char *[]){text, NULL}, error);
    auto_json json_t *profile = profile_expand(profiles, text, false, error);
    return profile && add_all(list, profile, error);
}

static bool add_setting(GPtrArray *list, const char *setting, char *const *texts,
                        const json_t *profiles, GError **error)
{
    for (; texts && *texts; texts++)
        if (!add_text(list, *texts, profiles, error))
            return fail_prefix(error, "%s", setting);
    return true;
}

static bool check_site(const NetworkSite *site, GError **error)
{
    for (size_t i = 0; i < site->opened->len; i++) {
        const Destination *entry = site->opened->pdata[i];
        if (entry->pattern)
            return fail(error, ERROR_INVALID, "egress-open: `%s` is a name; give its addresses",
                        entry->pattern);
    }
    for (size_t i = 0; i < site->uninspected->len; i++)
        if (((const Destination *)site->uninspected->pdata[i])->limit)
            return fail(error, ERROR_INVALID, "egress-uninspected takes only whole hosts");
    auto_json json_t *json = network_site_to_json(site);
    return json_dumpb(json, NULL, 0, JSON_COMPACT) <= SITE_MAX_SIZE ||
           fail(error, ERROR_INVALID, "the egress settings are over %d bytes", SITE_MAX_SIZE);
}

NetworkSite *network_site_from_settings(GError **error)
{
    auto_json json_t *profiles = network_profiles_from_settings(error);
    g_autoptr(NetworkSite) site = site_new();
    return profiles &&
                   add_setting(site->ceiling, "egress-ceiling", ceiling_texts, profiles, error) &&
                   add_setting(site->uninspected, "egress-uninspected", uninspected_texts, profiles,
                               error) &&
                   add_setting(site->opened, "egress-open", opened_texts, NULL, error) &&
                   check_site(site, error)
               ? g_steal_pointer(&site)
               : NULL;
}

static bool read_list(GPtrArray *list, const json_t *json, const char *key, GError **error)
{
    return add_all(list, json_object_get(json, key), error);
}

NetworkSite *network_site_from_json(const json_t *json, GError **error)
{
    g_autoptr(NetworkSite) site = site_new();
    return read_list(site->ceiling, json, "ceiling", error) &&
                   read_list(site->uninspected, json, "uninspected", error) &&
                   read_list(site->opened, json, "opened", error)
               ? g_steal_pointer(&site)
               : NULL;
}

json_t *network_site_to_json(const NetworkSite *site)
{
    return json_pack("{s:o, s:o, s:o}", "ceiling", destinations_to_json(site->ceiling),
                     "uninspected", destinations_to_json(site->uninspected), "opened",
                     destinations_to_json(site->opened));
}

NetworkSite *network_site_ref(NetworkSite *site)
{
    return g_atomic_rc_box_acquire(site);
}

static void clear_site(void *data)
{
    NetworkSite *site = data;
    g_ptr_array_unref(site->ceiling);
    g_ptr_array_unref(site->uninspected);
    g_ptr_array_unref(site->opened);
}

void network_site_unref(NetworkSite *site)
{
    if (site)
        g_atomic_rc_box_release_full(site, clear_site);
}

static bool check_covered(const GPtrArray *outer, const GPtrArray *inner, UnlistedPorts unlisted,
                          const char *fault, GError **error)
{
    for (size_t i = 0; i < inner->len; i++) {
        if (destinations_cover(outer, inner->pdata[i], unlisted))
            continue;
        g_autofree char *text = destination_to_text(inner->pdata[i]);
        return fail(error, ERROR_FORBIDDEN, "`%.300s` %s", text, fault);
    }
    return true;
}

/* Without interception a guest can ask an allowed server for another site, so opting out of it
 * could exceed the ceiling too. */
bool network_site_admits(const NetworkSite *site, const NetworkPolicy *policy, GError **error)
{
    if (site->ceiling->len == 0)
        return true;
    if (policy->allows_by_default)
        return fail(error, ERROR_FORBIDDEN,
                    "`default_action` \"allow\" exceeds this deployment's egress ceiling");
    return check_covered(site->ceiling, policy->allow, UNLISTED_PORTS_WEB,
                         "exceeds this deployment's egress ceiling", error) &&
           check_covered(
               site->uninspected, policy->intercepts_tls ? policy->exemptions : policy->allow,
               UNLISTED_PORTS_ALL, "may not go without TLS interception in this deployment", error);
}

static bool is_opened_exactly(const NetworkSite *site, const Address *address, int port)
{
    for (size_t i = 0; i < site->opened->len; i++) {
        const Destination *entry = site->opened->pdata[i];
        if (entry->range.length == 128 && entry->port_count > 0 &&
            address_range_contains(&entry->range, address) &&
            destination_has_port(entry, port, UNLISTED_PORTS_ALL))
            return true;
    }
    return false;
}

bool network_site_reaches(const NetworkSite *site, const Address *address, int port,
                          bool is_hosts_own)
{
    Address unwrapped = address_unwrap(address);
    AddressClass class = address_class(address);
    if (class == ADDRESS_UNUSABLE)
        return false;
    if (class == ADDRESS_LOCAL || is_hosts_own)
        return is_opened_exactly(site, &unwrapped, port);
    return class == ADDRESS_PUBLIC || destinations_find_address(site->opened, &unwrapped, port);
}
