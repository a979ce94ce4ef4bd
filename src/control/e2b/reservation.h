/* E2B names a build, and gives its tags and shape, before it sends the steps. */
#pragma once

#include "control/tenancy/auth.h"
#include "model/fields.h"

typedef struct {
    json_t *row; /* owns what the members point to */
    const char *build_id;
    json_t *tags;
    Shape shape;
    bool has_started;
} E2bReservation;

void e2b_reservation_done(E2bReservation *reservation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(E2bReservation, e2b_reservation_done)

/* Makes the template if it is new. */
bool e2b_reservation_add(const Caller *caller, const char *template,
                         const E2bReservation *reservation, GError **error);
bool e2b_reservation_find(const Caller *caller, const char *template, const char *build_id,
                          E2bReservation *ret, GError **error);
