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

# With AppArmor, Docker and ufw at work, a guest reaches a host that only systemd-resolved can find.
check_beside_ubuntus_services() {
    systemctl is-active apparmor docker systemd-resolved
    [[ $(cat /sys/module/apparmor/parameters/enabled) == Y ]]
    [[ $(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null) != 0 ||
        $(uname -r) == 5.* ]]
    [[ $(ufw status) == 'Status: active'* && $(iptables -S FORWARD) == *'DROP'*DOCKER* ]]

    ip netns add origin
    ip link add outside type veth peer inside netns origin
    ip address add 10.99.0.1/24 dev outside
    ip link set outside up
    ip -n origin address add 10.99.0.2/24 dev inside
    ip -n origin link set inside up
    mkdir /run/site
    echo reached >/run/site/index.html
    ip netns exec origin busybox httpd -h /run/site
    ip netns exec origin dnsmasq --no-resolv --local=/test/ --host-record=origin.test,10.99.0.2
    resolvectl dns outside 10.99.0.2
    resolvectl domain outside '~test'

    [[ $(space run --allow origin.test -- curl -fsS origin.test) == reached ]]
    if space exec kept -- curl -fsS 10.99.0.2; then
        exit 1
    fi
    space doctor
}

first_boot() {
    space create --name kept >/mnt/sandbox
    space inspect kept | grep '"accelerator": "kvm"'
    space exec kept -- sh -c 'echo remembered >/dev/shm/note'
    space exec -d kept -- sleep 100000
    if grep -qx ID=ubuntu /etc/os-release; then
        check_beside_ubuntus_services
    fi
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
