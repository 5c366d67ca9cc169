"""python -m tests.kubernetes.node FOLDER

PID 1 of the test cluster's own network, mount and process namespaces: every address and rule below exists only there.
It runs the cluster until its standard input closes, and then removes every process and cgroup.
"""

import json
import os
import select
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.manual import blocks

TOOLS = Path("/var/cache/fumehood-kubernetes")
NODE, CANARY, DNS, API = "10.77.0.1", "10.77.0.2", "10.77.0.53", "10.96.0.1"
POD_NETWORK = "10.88.0.0/16"
PAUSE_IMAGE = "docker.io/fumehood-testbed/pause:latest"
POD_PIDS_LIMIT = 1024
# The kubelet writes these machine-wide settings unless it finds them already so.
KUBELET_SYSCTLS = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic_on_oops": 1, "kernel/panic": 10}
NO_NETWORK = blocks("kubernetes.md", "A RuntimeClass with no network")
REAPING = threading.Lock()  # PID 1 reaps every orphan, and must not take a command's status.


def sh(command):
    with REAPING:
        subprocess.run(command, shell=True, check=True)


def shield_the_machine(folder):
    for part in ("vm", "kernel", "fs"):
        sh(f"mount --bind /proc/sys/{part} /proc/sys/{part} && mount -o remount,bind,ro /proc/sys/{part}")
        assert os.statvfs(f"/proc/sys/{part}").f_flag & os.ST_RDONLY
    for name, value in KUBELET_SYSCTLS.items():
        stand_in = folder / name.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        sh(f"mount --bind {stand_in} /proc/sys/{name}")
    for path in ("/run", "/var/lib", "/var/log"):
        sh(f"mount -t tmpfs none {path}")


def make_network():
    sh("ip link set lo up && ip link add name node0 type veth peer name nowhere0")
    sh("ip link set node0 up && ip link set nowhere0 up")
    for address in (f"{NODE}/24", f"{CANARY}/24", f"{DNS}/24", f"{API}/32"):
        sh(f"ip address add {address} dev node0")
    sh("ip route add default via 10.77.0.254")
    # A pod starts with no network at all. `enforce_policies` fills the chain `exempt`, and tests the chain `leaks`.
    sh("iptables -N leaks && iptables -N exempt && iptables -N pods")
    sh("iptables -A pods -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT")
    sh("iptables -A pods -j exempt && iptables -A pods -j leaks && iptables -A pods -j DROP")
    sh("iptables -A INPUT -i veth+ -j pods && iptables -A FORWARD -i veth+ -j pods")
    sh("ip6tables -A INPUT -i veth+ -j DROP")


def cgroup_roots(folder):
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    return [Path(point, folder.name) for _, point, kind, *_ in mounts if kind in ("cgroup", "cgroup2")]


def remove_cgroups(folder):
    for root in cgroup_roots(folder):
        for path, _, _ in os.walk(root, topdown=False):
            os.rmdir(path)


def configure(folder):
    (folder / "cni").mkdir()
    addresses = {"type": "host-local", "subnet": POD_NETWORK, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
    (folder / "cni/pods.conflist").write_text(json.dumps(network))
    (folder / "no-network").mkdir()
    (folder / "no-network/10-none.conflist").write_text(NO_NETWORK["json"])
    (folder / "containerd.toml").write_text(f"""
        version = 2
        root = "{folder}/containerd"
        grpc.address = "{folder}/containerd.sock"
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true
        disable_hugetlb_controller = true
        disable_apparmor = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.second]
        runtime_type = "io.containerd.runc.v2"
        {NO_NETWORK["toml"].replace("/etc/cni", str(folder))}
    """)
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        # podPidsLimit is set on a pod's own cgroup, which exists only with cgroupsPerQOS.
        "cgroupsPerQOS": True,
        "cgroupRoot": f"/{folder.name}",
        "podPidsLimit": POD_PIDS_LIMIT,
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "volumePluginDir": f"{folder}/volume-plugins",
        "failSwapOn": False,
        "resolvConf": "",
        "clusterDNS": [DNS],
        "clusterDomain": "cluster.local",
        "makeIPTablesUtilChains": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        "featureGates": {"KubeletInUserNamespace": True},
    }
    (folder / "kubelet.json").write_text(json.dumps(kubelet))


def start(folder, program, flags):
    with (folder / f"{program}.log").open("a") as log:
        command = [TOOLS / "bin" / program if program != "containerd" else program, *flags.split()]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def start_cluster(folder, api):
    start(folder, "containerd", f"--config={folder}/containerd.toml")
    start(folder, "etcd", "--data-dir=/var/lib/etcd")
    start(
        folder,
        "kube-apiserver",
        f"""--etcd-servers=http://127.0.0.1:2379 --secure-port=443 --advertise-address={NODE}
        --tls-cert-file={folder}/api.pem --tls-private-key-file={folder}/api.pem --token-auth-file={folder}/tokens
        --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc
        --service-account-key-file={folder}/signing.pem --service-account-signing-key-file={folder}/signing.pem
        --service-cluster-ip-range=10.96.0.0/24 --kubelet-preferred-address-types=InternalIP""",
    )
    while True:
        with suppress(httpx.HTTPError):
            if api.get("/readyz").is_success:
                break
        time.sleep(0.3)
    client = f"--kubeconfig={folder}/kubeconfig"
    controllers = (
        "serviceaccount,root-ca-cert-publisher,garbagecollector,nodelifecycle,deployment,replicaset,disruption,"
        "persistentvolume-binder,ephemeral-volume,pvc-protection,pv-protection"
    )
    alone = f"{client} --leader-elect=false --secure-port=0"
    start(folder, "kube-controller-manager", f"{alone} --controllers={controllers} --root-ca-file={folder}/ca.pem")
    start(folder, "kube-scheduler", alone)
    identity = f"--node-ip={NODE} --hostname-override=node"
    start(folder, "kubelet", f"{client} {identity} --config={folder}/kubelet.json --root-dir={folder}/kubelet")


def serve_dns():
    """Every name is the API server's."""
    with socket.create_server((DNS, 53)), socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind((DNS, 53))
        while True:
            query, sender = udp.recvfrom(512)
            question = query[12 : query.index(b"\0", 12) + 5]
            wants_address = question[-4:-2] == b"\0\1"
            answer = bytes.fromhex("c00c 0001 0001 0000003c 0004") + socket.inet_aton(API) if wants_address else b""
            header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, wants_address, 0, 0, 0, 0])
            udp.sendto(header + question + answer, sender)


def is_selected(selector, labels):
    tests = {"In": lambda value, values: value in values, "NotIn": lambda value, values: value not in values}
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        tests[each["operator"]](labels.get(each["key"]), each["values"])
        for each in selector.get("matchExpressions", ())
    )


def enforce_policies(api):
    """Stands in for a network plugin: a pod may send, unless an egress NetworkPolicy selected it when it started."""
    seen = set()
    while True:
        with suppress(httpx.HTTPError), api.stream("GET", "/api/v1/pods?watch=1", timeout=None) as events:
            for line in events.iter_lines():
                pod = json.loads(line)["object"]
                if pod["kind"] != "Pod" or (address := pod["status"].get("podIP")) in (None, *seen):
                    continue
                where = f"/apis/networking.k8s.io/v1/namespaces/{pod['metadata']['namespace']}/networkpolicies"
                policies = [policy["spec"] for policy in api.get(where).json()["items"]]
                labels = pod["metadata"].get("labels", {})
                if not any(
                    "Egress" in each["policyTypes"] and is_selected(each["podSelector"], labels) for each in policies
                ):
                    sh(f"iptables -A exempt -s {address} -j ACCEPT")
                seen.add(address)
        time.sleep(0.3)


def admin_client(folder):
    token = (folder / "tokens").read_text().split(",")[0]
    return httpx.Client(
        base_url=f"https://{NODE}",
        verify=ssl.create_default_context(cafile=folder / "ca.pem"),
        headers={"authorization": f"Bearer {token}"},
        trust_env=False,
        timeout=60,
    )


def main(folder):
    assert os.getpid() == 1, "this is not a new process namespace"
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "this is not a new network namespace"
    shield_the_machine(folder)
    make_network()
    configure(folder)
    try:
        for root in cgroup_roots(folder):
            root.mkdir()
        api = admin_client(folder)
        for work in (serve_dns, lambda: (start_cluster(folder, api), enforce_policies(api))):
            threading.Thread(target=work, daemon=True).start()
        while not select.select([sys.stdin], [], [], 1)[0]:
            with suppress(ChildProcessError), REAPING:
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    finally:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(-1, signal.SIGKILL)  # In this process namespace only.
            while True:
                os.wait()
        remove_cgroups(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
