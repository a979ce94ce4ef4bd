/* cmocka, with the headers that it needs first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* Its fail() would collide with ours; include this header before any of the product's. */
#include <cmocka.h>
#undef fail
#undef fail_msg

#define UNIT_TEST(name) static void name(__attribute__((unused)) void **state)
