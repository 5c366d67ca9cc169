"""A real single-node cluster in namespaces of its own, with no registry and no way out. Needs root."""

import ctypes
import fcntl
import hashlib
import io
import json
import re
import secrets
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import docker
import httpx
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from orchestrator.sandbox.image_sources import archive
from tests.kubernetes import node
from tests.support.client import eventually
from tests.testbed import debian

ROOT = Path(__file__).parents[2]
PACKAGES = ("etcd", "kubernetes-helm", *(f"kubernetes-{part}=1.34.3" for part in ("server", "node", "client")))
_DEBIAN = {
    "/usr/bin/containerd": "containerd",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
    "/usr/sbin/iptables": "iptables",
    "/usr/bin/ip": "iproute2",
    "/usr/sbin/mkfs.ext4": "e2fsprogs",
}
_CLONE_NEWNET = 0x40000000


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[:3]} failed: {done.stdout}{done.stderr}"
    return done.stdout


def install():
    debian.ensure(lambda: all(Path(path).exists() for path in _DEBIAN), *_DEBIAN.values())
    with Path(tempfile.gettempdir(), "fumehood-kubernetes.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (node.TOOLS / "bin/kubelet").exists():
            assert shutil.which("micromamba"), "Install micromamba, which gets Kubernetes from conda-forge."
            run("micromamba", "create", "-y", "-p", node.TOOLS, "-c", "conda-forge", *PACKAGES)


def machine_state():
    """What a cluster must leave as it found it."""
    names = [*node.KUBELET_SYSCTLS, "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes", "net/ipv4/ip_forward"]
    return {name: Path("/proc/sys", name).read_text() for name in names}


class Cluster:
    """A context manager. It can be reached only from `inside`."""

    def __enter__(self):
        install()
        self._before = machine_state()
        self._loaded = set()
        # Not under /run, /var/lib or /var/log, which the node replaces.
        self.folder = Path(tempfile.mkdtemp(prefix="fumehood-cluster-", dir="/var/tmp"))
        self._write_credentials()
        isolate = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with (self.folder / "node.log").open("w") as log:
            self._process = subprocess.Popen(
                [*isolate, "--propagation=private", sys.executable, "-m", node.__name__, self.folder],
                cwd=ROOT,
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(self.folder)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            self._wait(lambda: (self.folder / "containerd.sock").exists())
            self._import([_pause_image()])
            self.api = node.admin_client(self.folder)
            with self.inside():
                self._wait(self._is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.stdin.close()
        self._process.wait(120)
        shutil.rmtree(self.folder)
        assert not [root for root in node.cgroup_roots(self.folder) if root.exists()]
        assert machine_state() == self._before

    @contextmanager
    def inside(self):
        """Moves this thread to the cluster's network, and with it the threads and processes that it starts."""

        def enter(namespace):
            assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0

        with open("/proc/thread-self/ns/net") as before, open(f"/proc/{self._process.pid}/ns/net") as cluster:
            enter(cluster)
            try:
                yield
            finally:
                enter(before)

    def load(self, tag):
        """Brings an image in from the testbed's engine, and returns the name by which pods find it."""
        tag = tag if ":" in tag else f"{tag}:latest"
        if tag not in self._loaded:
            with closing(docker.from_env(timeout=600)) as client:
                self._import(client.api.get_image(tag))
            self._loaded.add(tag)
        return f"docker.io/{tag}"

    def rename(self, loaded, reference):
        """As if the node had pulled it from a registry."""
        run(*self._images, "tag", "--force", loaded, reference)

    @property
    def environment(self):
        return {"KUBECONFIG": str(self.folder / "kubeconfig"), "HOME": str(self.folder)}

    def tool(self, program, *arguments, **options):
        with self.inside():
            return run(node.TOOLS / "bin" / program, *arguments, env=self.environment, **options)

    def pods(self, namespace, selector=""):
        with self.inside():
            return self.api.get(f"/api/v1/namespaces/{namespace}/pods", params={"labelSelector": selector}).json()[
                "items"
            ]

    def pod_logs(self):
        """Each container's log file on the node, by its path."""
        logs = Path(f"/proc/{self._process.pid}/root/var/log/pods")
        return {str(path.relative_to(logs)): path.read_bytes() for path in logs.glob("*/*/*.log")}

    @contextmanager
    def firewall(self, chain, rule):
        """Puts a rule first in a chain of the cluster's own, such as `leaks` for isolated pods or `pods` for all."""
        iptables = ("nsenter", f"--net=/proc/{self._process.pid}/ns/net", "iptables")
        run(*iptables, "-I", chain, *rule.split())
        try:
            yield
        finally:
            run(*iptables, "-D", chain, *rule.split())

    def add_volume(self, storage_class, size, real_size):
        """Stands in for a provisioner. Without `real_size` it is a mere folder. Returns where this process sees it."""
        name = f"volume-{secrets.token_hex(4)}"
        (path := self.folder / name).mkdir()
        if real_size:
            image = path.with_suffix(".img")
            run("/usr/sbin/mkfs.ext4", "-q", "-m0", image, f"{real_size >> 10}k")
            # The loop device is freed with the node's mount namespace.
            run("nsenter", f"--mount=/proc/{self._process.pid}/ns/mnt", "mount", "-o", "loop", image, path)
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]}
        spec = {
            "storageClassName": storage_class,
            "capacity": {"storage": str(size)},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        self.api.post("/api/v1/persistentvolumes", json={"metadata": {"name": name}, "spec": spec}).raise_for_status()
        return Path(f"/proc/{self._process.pid}/root{path}")

    def _write_credentials(self):
        authority, token = trustme.CA(), secrets.token_hex(16)
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        certificate = authority.issue_cert(node.NODE, node.API, "kubernetes.default.svc")
        certificate.private_key_and_cert_chain_pem.write_to_path(self.folder / "api.pem")
        signing = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self.folder / "signing.pem").write_bytes(signing)
        (self.folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        cluster = {"server": f"https://{node.NODE}", "certificate-authority": str(self.folder / "ca.pem")}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        }
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    @property
    def _images(self):
        return "ctr", f"--address={self.folder}/containerd.sock", "--namespace=k8s.io", "images"

    def _import(self, chunks):
        command = [*self._images, "import", "-"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as importing:
            importing.stdin.writelines(chunks)
        assert importing.returncode == 0

    def _is_ready(self):
        with suppress(httpx.HTTPError):
            found = self.api.get("/api/v1/nodes/node")
            conditions = found.json()["status"]["conditions"] if found.is_success else ()
            is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
            return is_ready and not found.json()["spec"].get("taints")
        return False

    def _wait(self, check):
        try:
            eventually(lambda: self._process.poll() is not None or check(), 240)
            assert self._process.poll() is None
        except AssertionError:
            tails = (f"{log.name}:\n{log.read_text()[-1500:]}" for log in self.folder.glob("*.log"))
            raise AssertionError("\n".join(["The cluster did not start.", *tails])) from None


def _pause_image():
    """What holds a pod's namespaces: this machine's `sleep` and its libraries, in the form of `docker save`."""
    sleep = shutil.which("sleep")
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
        for path in (sleep, *re.findall(r"/\S+", run("ldd", sleep))):
            tar.add(path)
    config = {
        "os": "linux",
        "architecture": run("dpkg", "--print-architecture").strip(),
        "config": {"Entrypoint": [sleep, "infinity"], "Env": ["PATH=/usr/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [node.PAUSE_IMAGE], "Layers": ["pause/layer.tar"]}]
    files = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    return archive(files | {"pause/layer.tar": layer.getvalue()}).getvalue()
