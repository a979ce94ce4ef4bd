# Applied in this order. A released one never changes.
migrations = custom_target('migrations', output: 'migrations.c',
                           command: [embed, '@OUTPUT@', 'store_migrations', '@INPUT@'], input: files(
  'migrations/0001_core.sql',
  'migrations/0002_sessions.sql',
  'migrations/0003_ports.sql',
  'migrations/0006_egress.sql',
  'migrations/0007_builds.sql',
  'migrations/0008_file_keys.sql',
  'migrations/0009_e2b.sql',
  'migrations/0010_workspaces.sql',
  'migrations/0020_console.sql',
  'migrations/0021_release_services.sql',
  'migrations/0030_cluster.sql',
  'migrations/0040_replicas.sql',
  'migrations/0041_quotas.sql',
  'migrations/0042_fleet.sql',
  'migrations/0050_sandbox_spec.sql',
  'migrations/0055_secret_scopes.sql',
  'migrations/0056_issuers.sql',
  'migrations/0057_pending_calls.sql',
  'migrations/0058_e2b_tokens.sql',
  'migrations/0060_uptime.sql',
  'migrations/0065_approvals.sql',
  'migrations/0070_e2b_snapshots.sql',
  'migrations/0080_preview_host.sql',
  'migrations/0075_volumes.sql',
  'migrations/0071_retention.sql',
  'migrations/0087_ancestors.sql',
))

store_deps = [base_dep, dependency('sqlite3', version: '>=3.35'), dependency('libpq', version: '>=14')]
store_dep = declare_dependency(
  link_with: static_library('store', migrations, files(
    'bus.c',
    'claim.c',
    'copy.c',
    'postgres.c',
    'relay.c',
    'replica.c',
    'sqlite.c',
    'store.c',
  ), dependencies: store_deps),
  dependencies: store_deps)
