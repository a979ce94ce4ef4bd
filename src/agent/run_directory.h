/* /run is in memory, so that no pid file or socket outlives a boot. Images keep folders there that
 * their services need, so a boot copies the folders and links from the disk's /run. */
#pragma once

#include <stdbool.h>

#define RUN_DIRECTORY "/run/space" /* the agent's own */

void run_directory_mount(void);
/* True for a guest whose disk becomes an image: makes run_directory_save copy the other way. */
void run_directory_keep_folders(bool keeps);
/* At a clean stop. */
void run_directory_save(void);
