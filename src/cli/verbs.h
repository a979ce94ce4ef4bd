/* One function for each verb. argv[0] is the verb; the result is the exit status. main.c has the
 * table. */
#pragma once

int verb_answer(char **argv);
int verb_approvals(char **argv);
int verb_attach(char **argv);
int verb_audit(char **argv);
int verb_checkpoint(char **argv);
int verb_commit(char **argv);
int verb_console(char **argv);
int verb_cp(char **argv);
int verb_create(char **argv);
int verb_doctor(char **argv);
int verb_env(char **argv);
int verb_exec(char **argv);
int verb_fork(char **argv);
int verb_inspect(char **argv);
int verb_key(char **argv);
int verb_lifecycle(char **argv);
int verb_logs(char **argv);
int verb_ls(char **argv);
int verb_mcp(char **argv);
int verb_migrate(char **argv);
int verb_mount(char **argv);
int verb_org(char **argv);
int verb_policy(char **argv);
int verb_port_forward(char **argv);
int verb_preview(char **argv);
int verb_ps(char **argv);
int verb_rollback(char **argv);
int verb_run(char **argv);
int verb_secret(char **argv);
int verb_shell(char **argv);
int verb_signal(char **argv);
int verb_snapshots(char **argv);
int verb_stats(char **argv);
int verb_template(char **argv);
int verb_update(char **argv);
int verb_volume(char **argv);

int verb_init(char **argv);
int verb_bench(char **argv);
int verb_node(char **argv);
int verb_pool(char **argv);
int verb_reset(char **argv);
int verb_serve(char **argv);
