#pragma once

/* Takes the guest from its initramfs to a full Linux on the root disk, or ends the VM. */
void boot_system(void);
