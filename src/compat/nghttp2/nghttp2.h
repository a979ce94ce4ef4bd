#pragma once

#include_next <nghttp2/nghttp2.h>

#if NGHTTP2_VERSION_NUM < 0x013100
#define NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES 0x09
#endif

/* Before 1.50 the library does not make the check that this turns off. */
#if NGHTTP2_VERSION_NUM < 0x013200
#define nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, is_off) ((void)0)
#endif
