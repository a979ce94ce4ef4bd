# What every host program of a ThreadSanitizer build is linked with.
tsan_wrapped = [
  'g_async_queue_pop', 'g_async_queue_push', 'g_async_queue_push_front',
  'g_async_queue_timeout_pop', 'g_atomic_rc_box_release_full', 'g_cond_wait', 'g_cond_wait_until',
  'g_intern_string', 'g_mutex_clear', 'g_mutex_lock', 'g_mutex_trylock', 'g_mutex_unlock',
  'g_once_impl', 'g_once_init_enter', 'g_once_init_leave',
  'g_thread_pool_free', 'g_thread_pool_new', 'g_thread_pool_push',
]
tsan_link_args = []
foreach name : tsan_wrapped
  tsan_link_args += '-Wl,--wrap=' + name
endforeach
sanitize_deps += declare_dependency(
  link_args: tsan_link_args,
  link_with: static_library('tsan_annotations', 'annotations.c',
                            dependencies: dependency('glib-2.0', include_type: 'system')))
