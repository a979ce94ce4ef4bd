"""A real Kubernetes cluster of one node, which leaves the host as it was.

The tests' namespaces confine its network, mounts and processes. Here it also gets a cgroup tree
and the kernel settings that a kubelet would change.
"""

import contextlib
import json
import os
import secrets
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from images import PAUSE

from support import host

ADDRESS = "10.77.0.1"
PROGRAMS = host.BUILD / "conda/bin"
WANTED_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
CONTAINERD = f"""version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "/run/cni"}}
"""
POD_NETWORK = {
    "type": "bridge",
    "isDefaultGateway": True,
    "ipam": {"type": "host-local", "subnet": "10.78.0.0/24"},
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [ADDRESS],
    "failSwapOn": False,
    "failCgroupV1": False,
    "oomScoreAdj": 0,
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}


@contextlib.contextmanager
def own_cgroups() -> Iterator[str]:
    """Yields a shell script that makes new cgroups, below ours, the roots of /sys/fs/cgroup."""
    made, before, after = [], [], []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, kind, path = line.split(":", 2)
        point = host.CGROUPS / kind.removeprefix("name=")
        if not (point / "cgroup.procs").exists():
            continue
        made.append(folder := point / path[1:] / f"space-kubernetes-{secrets.token_hex(4)}")
        folder.mkdir()
        for name in ("cpuset.cpus", "cpuset.mems") if kind == "cpuset" else ():
            (folder / name).write_text((folder.parent / name).read_text())
        before.append(f"echo $$ > {folder}/cgroup.procs")
        options = f"cgroup -o {'none,' if '=' in kind else ''}{kind}" if kind else "cgroup2"
        after.append(f"umount {point}; mount -t {options} none {point}")
    if (host.CGROUPS / "unified").is_mount():
        after.append(f"umount {host.CGROUPS}/unified")
    try:
        yield "; ".join([*before, f'exec unshare -Cm sh -ec \'{"; ".join(after)}; . "$0"\' "$0"'])
    finally:
        for folder in made:
            host.wait_until(lambda folder=folder: _remove_cgroup(folder), f"{folder} to go")


def _remove_cgroup(top: Path) -> bool:
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            for pid in filter(None, map(int, Path(folder, "cgroup.procs").read_text().split())):
                os.kill(pid, signal.SIGKILL)
            os.rmdir(folder)
    return not top.exists()


class Node:
    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.folder, self.cleanup = folder, cleanup
        self.inside: list[str] = []
        self.config = f"--kubeconfig={folder}/kubeconfig"

    def start(self, name: str, *argv: str | Path) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(argv, cwd=self.folder, stdout=log, stderr=log)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def start_component(self, name: str, flags: str, inside: bool = False) -> None:
        self.start(name, *(self.inside if inside else []), PROGRAMS / name, *flags.split())

    def kubectl(self, *arguments: str) -> str:
        cache = f"--cache-dir={self.folder}/cache"
        return host.run(PROGRAMS / "kubectl", self.config, cache, *arguments).strip()

    def get(self, *arguments: str) -> Any:
        return json.loads(self.kubectl("get", "-ojson", *arguments))

    def helm(self, *arguments: str | Path) -> str:
        return host.run("env", f"HOME={self.folder}", PROGRAMS / "helm", self.config, *arguments)

    def logs(self) -> str:
        paths = [*self.folder.glob("kube*.log"), *self.folder.glob("log/pods/*/*/*.log")]
        return "\n".join(f"{path}:\n{path.read_text(errors='replace')[-2500:]}" for path in paths)

    def start_control_plane(self) -> None:
        token = secrets.token_hex(16)
        (self.folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        host.run("openssl", "genrsa", "-out", self.folder / "accounts.key", "2048")
        server = f"--server=https://{ADDRESS}:6443"
        self.kubectl("config", "set-cluster", "test", server, "--insecure-skip-tls-verify")
        self.kubectl("config", "set-credentials", "test", f"--token={token}")
        self.kubectl("config", "set-context", "test", "--cluster=test", "--user=test")
        self.kubectl("config", "use-context", "test")
        self.start_component("etcd", "--data-dir=etcd")
        self.start_component(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --token-auth-file=tokens"
            f" --advertise-address={ADDRESS} --service-cluster-ip-range=10.79.0.0/24"
            " --service-account-key-file=accounts.key --service-account-issuer=test"
            " --service-account-signing-key-file=accounts.key --allow-privileged"
            " --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP",
        )
        ask = ["curl", "-skf", f"-HAuthorization: Bearer {token}", f"https://{ADDRESS}:6443/readyz"]
        host.wait_until(lambda: subprocess.run(ask, capture_output=True).returncode == 0, "the API")

    def start_node(self, archives: Path) -> None:
        for name in ("kube-controller-manager", "kube-scheduler"):
            self.start_component(name, f"{self.config} --leader-elect=false --secure-port=0")
        self._confine()
        self.start("containerd", *self.inside, "containerd", f"-c={self.folder}/containerd.toml")
        ctr = [*self.inside, "ctr", "--timeout=10m", "--connect-timeout=3m", "--namespace=k8s.io"]
        for archive in archives.iterdir():
            host.run(*ctr, "images", "import", archive)
        host.wait_until(lambda: self.get("serviceaccounts")["items"], "the controllers")
        named = f"{self.config} --hostname-override=node"
        kubelet = f"{named} --config={self.folder}/kubelet.json --node-ip={ADDRESS}"
        self.start_component("kubelet", kubelet, inside=True)
        self.start_component("kube-proxy", f"{named} --conntrack-max-per-core=0 --masquerade-all")

    def _confine(self) -> None:
        """Sets `inside`, which runs a command where the node's mounts and cgroups are."""
        (self.folder / "containerd.toml").write_text(CONTAINERD)
        (self.folder / "kubelet.json").write_text(json.dumps(KUBELET))
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [POD_NETWORK]}
        (self.folder / "pods.conflist").write_text(json.dumps(network))
        steps = ["mount -t tmpfs none /run", "mkdir /run/cni", "cp pods.conflist /run/cni"]
        steps += ["mkdir lib log", "mount --bind lib /var/lib", "mount --bind log /var/log"]
        for index, (name, value) in enumerate(WANTED_SYSCTLS.items()):
            steps += [f"echo {value} > /run/{index}", f"mount --bind /run/{index} /proc/sys/{name}"]
        steps += ["mount --make-rshared /", "touch confined", "exec sleep infinity"]
        (self.folder / "confine").write_text("\n".join(steps))
        script = self.cleanup.enter_context(own_cgroups())
        holder = self.start("holder", "sh", "-ec", script, self.folder / "confine")
        host.wait_until(lambda: (self.folder / "confined").exists() or holder.poll(), "namespaces")
        assert holder.poll() is None, (self.folder / "holder.log").read_text()
        join = f'for p in {" ".join(cgroup_files(holder.pid))}; do echo $$ > $p; done; exec "$@"'
        self.inside = ["sh", "-ec", join, "sh", "nsenter", f"-t{holder.pid}", "-m", "-C"]


def cgroup_files(pid: int) -> Iterator[str]:
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, kind, path = line.split(":", 2)
        if "space-kubernetes-" in path:
            yield f"{host.CGROUPS / kind.removeprefix('name=')}{path}/cgroup.procs"
