"""What a build could use: the image's runtimes, and the packages that the tenant's policy lets it reach."""

import re

from cachetools import LRUCache

from orchestrator.environments.jobs import JobFailed, Jobs
from orchestrator.protocol.environment import read_spec
from orchestrator.protocol.errors import UhpError
from orchestrator.store.tables import Json
from orchestrator.tenants.actors import Actor

QUERY_SECONDS = 60
KNOWN_IMAGES = 64
_RUNTIMES = """python3 -c 'import sys; print("python=%d.%d" % sys.version_info[:2])'
node -p '"node=" + parseInt(process.versions.node)' 2>/dev/null || true
. /etc/os-release; echo "name=$ID"; echo "version=$VERSION_ID" """
# For each manager: a command, and where its output gives the newest version, all the versions, and "no such package".
_LOOK_UPS = {
    "pip": (
        'python3 -m pip -vv --retries 0 index versions --pre --ignore-requires-python -- "$1" | tail -c 500000 || true',
        r"^\S+ \((\S+)\)$",
        r"^Available versions: (.*)$",
        r"404 Client Error",
    ),
    "npm": (
        'npm view --json --fetch-retries=0 -- "$1" dist-tags.latest versions || true',
        r'"dist-tags.latest": "([^"]+)"',
        r'"versions": (\[[^\]]*\]|"[^"]*")',
        r"E404",
    ),
}


class Toolchain:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._by_image: LRUCache[str, Json] = LRUCache(KNOWN_IMAGES)

    async def runtimes(self, actor: Actor, base: str = "") -> Json:
        image = self._jobs.image(base)
        if image not in self._by_image:
            try:
                printed = await self._ask(actor, _RUNTIMES, base=base)
            except JobFailed as failure:
                raise UhpError("environment_unavailable", str(failure)) from None
            found = dict(re.findall(r"^(\w+)=(.*)$", printed, re.MULTILINE))
            runtimes: Json = {name: [found[name]] if name in found else [] for name in ("python", "node")}
            system = {key: found.get(key, "") for key in ("name", "version")}
            self._by_image[image] = runtimes | {"os": system, "apt": False}
        return self._by_image[image]

    async def check_package(self, actor: Actor, manager: str, spec: str, policy: str) -> Json:
        wanted = read_spec(manager, spec.strip(), status=400)
        answer = {"object": "environment.package", "manager": manager, "name": wanted["name"], "spec": wanted["spec"]}
        command, *patterns = _LOOK_UPS[manager]
        try:
            printed = await self._ask(actor, command, wanted["name"], policy=policy)
        except JobFailed as failure:
            return answer | {"exists": None, "error": str(failure)}
        latest, versions, absent = (re.search(pattern, printed, re.MULTILINE) for pattern in patterns)
        if not latest or not versions:
            unreached = (
                f"The registry could not be asked under the egress policy '{self._jobs.policy(actor.tenant, policy)}'."
            )
            return answer | ({"exists": False} if absent else {"exists": None, "error": unreached})
        published = wanted["version"] in re.findall(r"[\w.+!-]+", versions[1])
        return answer | {"exists": True, "latest": latest[1][:100], "version": wanted["version"] if published else ""}

    async def _ask(self, actor: Actor, script: str, *arguments: str, base: str = "", policy: str = "") -> str:
        with self._jobs.counted(actor.tenant):
            async with self._jobs.sandbox(actor, QUERY_SECONDS, base=base, policy=policy) as job:
                return await job.output("The query", script, *arguments)
