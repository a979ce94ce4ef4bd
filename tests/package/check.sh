#!/bin/bash
# Runs under systemd in the emulated KVM host, once in each of two boots.
set -euxo pipefail
trap 'journalctl --unit=space --no-pager --lines=60' EXIT

daemon() {
    systemctl show --property=MainPID --value space
}

vmm() {
    local id
    id=$(cat /mnt/sandbox)
    cat /sys/fs/cgroup/space/*/"$(grep -oP '"vm": ?"\K[^"]+' "/var/lib/space/pool/sandboxes/$id/record.json")"/cgroup.procs
}

# Both the file and the process live only in the guest's memory.
check_memory() {
    [[ $(space exec kept -- sh -c 'cat /dev/shm/note; pgrep -c sleep') == $'remembered\n1' ]]
}

# survives COMMAND...: it replaces the daemon, and the same VMM runs on.
survives() {
    local old_daemon old_vmm
    old_daemon=$(daemon)
    old_vmm=$(vmm)
    "$@"
    systemctl is-active space
    [[ $(daemon) != "$old_daemon" && $(vmm) == "$old_vmm" ]]
    check_memory
}

first_boot() {
    space create --name kept >/mnt/sandbox
    space inspect kept | grep '"accelerator": "kvm"'
    space exec kept -- sh -c 'echo remembered >/dev/shm/note'
    space exec -d kept -- sleep 100000
    survives systemctl restart space
    survives dpkg --install /mnt/upgrade.deb
    touch /mnt/first-boot-passed
}

second_boot() {
    space inspect kept | grep '"state": "suspended"'
    space wake kept
    check_memory

    dpkg --remove space
    if grep -r . /sys/fs/cgroup/space --include=cgroup.procs; then
        exit 1
    fi
    dpkg --install /mnt/upgrade.deb
    space wake kept
    check_memory

    space reset --yes
    dpkg --purge space
    [[ ! -e /usr/bin/space && ! -e /etc/space ]]
    touch /mnt/second-boot-passed
}

systemctl is-active space
if [[ -e /mnt/first-boot-passed ]]; then
    second_boot
else
    first_boot
fi
