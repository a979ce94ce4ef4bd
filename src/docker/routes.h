/* The tables of routes whose files export nothing else. */
#pragma once

#include "docker/call.h"

extern const DockerRoute docker_action_routes[];
extern const DockerRoute docker_archive_routes[];
extern const DockerRoute docker_attach_routes[];
extern const DockerRoute docker_commit_routes[];
extern const DockerRoute docker_create_routes[];
extern const DockerRoute docker_exec_routes[];
extern const DockerRoute docker_inspect_routes[];
extern const DockerRoute docker_monitor_routes[];
extern const DockerRoute docker_network_routes[];
