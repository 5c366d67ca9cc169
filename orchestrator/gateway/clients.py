"""What points a sandbox's tools at the gateway: variables, files and loopback ports. No I/O."""

from collections.abc import Iterable
from ipaddress import ip_address

from orchestrator.gateway.interface import Grant
from orchestrator.gateway.origins.rules import Origin, is_local
from sandbox_agent import layout

CERTIFICATES = f"{layout.CONFIG}/certificates.pem"
JAVA_CERTIFICATES = f"{layout.CONFIG}/certificates.p12"
# Tools disagree on ranges and brackets. The gateway leads any other local name back into the sandbox.
_LOCAL = f"localhost,.localhost,127.0.0.1,0.0.0.0,::1,{layout.HOSTNAME}"
_TRUST = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO"


def environment(grant: Grant) -> dict[str, str]:
    proxies = {"http_proxy": layout.GATEWAY_URL, "https_proxy": layout.GATEWAY_URL, "no_proxy": _LOCAL}
    variables = proxies | {name.upper(): value for name, value in proxies.items()}
    variables |= {
        "NODE_USE_ENV_PROXY": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "npm_config_update_notifier": "false",
        "GIT_TERMINAL_PROMPT": "0",
    }
    if not grant.policy.inspects:
        return variables
    variables |= dict.fromkeys(_TRUST.split(), CERTIFICATES)
    # Yarn 2 and later, and Java, read none of the usual variables.
    variables |= dict.fromkeys(("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), layout.GATEWAY_URL)
    variables |= {"npm_config_audit": "false"} | _java(grant)
    if plain := sorted({origin for origin in grant.rules.origins if origin.scheme == "http"}):
        variables["PIP_TRUSTED_HOST"] = " ".join(origin.authority for origin in plain)
        variables["YARN_UNSAFE_HTTP_WHITELIST"] = ",".join(origin.host for origin in plain)
    if index := grant.rules.indexes.get("python_index"):
        variables |= dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), str(index))
    if registry := grant.rules.indexes.get("npm_registry"):
        names = ("npm_config_registry", "pnpm_config_registry", "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER")
        variables |= dict.fromkeys((*names, "COREPACK_NPM_REGISTRY"), str(registry).rstrip("/"))
    return variables


def files(grant: Grant) -> dict[str, bytes]:
    if not grant.authority:
        return {}
    return {CERTIFICATES: grant.authority.certificate, JAVA_CERTIFICATES: grant.authority.java_trust_store}


def git_settings(grant: Grant) -> list[tuple[str, str, str]]:
    """As (section, key, value): an SSH-style remote on an inspected host is used over HTTPS."""
    return [
        (f'url "{origin}/"', "insteadOf", remote)
        for origin in grant.rules.git_origins()
        for host in [origin.authority.removesuffix(f":{origin.port}")]
        for remote in (f"git@{host}:", f"git@{host}:/", f"ssh://git@{host}/", f"ssh://git@{host}:22/", f"ssh://{host}/")
    ]


def loopback_ports(origins: Iterable[Origin]) -> list[tuple[str, int]]:
    """Tools use no proxy for an origin on the server's loopback, so the sandbox gets a listener at that address."""
    return sorted({(_loopback(origin.host), origin.port) for origin in origins if is_local(origin.host)})


def _loopback(host: str) -> str:
    try:
        return host if ip_address(host).is_loopback else "127.0.0.1"
    except ValueError:
        return "127.0.0.1"


def _java(grant: Grant) -> dict[str, str]:
    options = [
        *(f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={layout.GATEWAY_PORT}" for scheme in ("http", "https")),
        f"-Djavax.net.ssl.trustStore={JAVA_CERTIFICATES}",
        "-Daether.connector.http.useSystemProperties=true",  # Maven 3.9
    ]
    return {"JAVA_TOOL_OPTIONS": " ".join(options)} if grant.policy.packages else {}
