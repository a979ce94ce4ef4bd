#pragma once

/* Runs a command that changes nothing, so that the next one finds its code translated and its pages
 * mapped. Its frames go to `fd`, to warm that path too. An image with no shell is no failure. */
void warm_up(int fd);
