#pragma once

#include "model/fields.h"
#include "model/template/plan.h"

/* Strings are borrowed from the JSON, and may be NULL. */
typedef struct {
    Plan *plan;
    Shape shape;
    const char *description, *start_command, *ready_command;
    json_t *services; /* see model/service.h; owned */
} Recipe;

void recipe_done(Recipe *recipe);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Recipe, recipe_done)

/* Reads the `recipe` of a build request into a zeroed Recipe. Unknown members are refused. */
bool recipe_read(const json_t *json, Recipe *recipe, GError **error);
