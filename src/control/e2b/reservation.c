#include "control/e2b/reservation.h"

#include "base/clock.h"
#include "control/template/catalog.h"
#include "store/store.h"

void e2b_reservation_done(E2bReservation *reservation)
{
    json_decref(reservation->row);
}

bool e2b_reservation_add(const Caller *caller, const char *template,
                         const E2bReservation *reservation, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (!catalog_create(caller, template, &(TemplateChange){0}, &cause) &&
        !error_is(cause, ERROR_CONFLICT))
        return fail(error, error_code(cause), "%s", cause->message);
    auto_json json_t *request = json_pack("{s:O, s:o}", "tags", reservation->tags, "shape",
                                          shape_to_json(reservation->shape));
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    auto_json json_t *locked = transaction ? catalog_lock(caller, template, error) : NULL;
    return locked &&
           store_run(SQL("INSERT INTO e2b_builds (id, template_id, request_json, created_at)"
                         " VALUES ($1, $2, $3, $4)",
                         SQL_TEXT(reservation->build_id), SQL_TEXT(json_get_string(locked, "id")),
                         SQL_JSON(request), SQL_INT(clock_now())),
                     error) &&
           store_commit(transaction, error);
}

bool e2b_reservation_find(const Caller *caller, const char *template, const char *build_id,
                          E2bReservation *ret, GError **error)
{
    json_t *row =
        store_find("build",
                   SQL("SELECT e.id, e.request_json, b.id AS started FROM e2b_builds e"
                       " JOIN templates t ON t.id = e.template_id LEFT JOIN builds b ON b.id = e.id"
                       " WHERE e.id = $1 AND t.organization_id = $2 AND t.name = $3",
                       SQL_TEXT(build_id), SQL_TEXT(caller->organization_id), SQL_TEXT(template)),
                   error);
    if (!row)
        return false;
    const json_t *request = json_object_get(row, "request_json");
    *ret = (E2bReservation){row, json_get_string(row, "id"), json_object_get(request, "tags"),
                            shape_from_json(json_object_get(request, "shape")),
                            json_get_string(row, "started") != NULL};
    return true;
}
