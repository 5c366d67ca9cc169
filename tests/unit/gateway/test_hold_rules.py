"""What a rule holds, and which rules are refused."""

import json
from dataclasses import replace

import pytest
from pydantic import TypeAdapter, ValidationError

from orchestrator.gateway.holds.names import unenforceable
from orchestrator.gateway.holds.rules import Rules, tool_use
from orchestrator.gateway.interface import McpRoute
from orchestrator.gateway.origins.rules import Place
from orchestrator.gateway.wires.calls import Call
from orchestrator.scripted_model import code_mode
from orchestrator.settings.approvals import ApprovalRule, ApprovalRules, ApprovalSettings, OperatorRule
from orchestrator.settings.bases import shipped_profiles
from tests.unit.gateway.rig import grant

PROFILES = shipped_profiles()


def on(base, **policy):
    far = {"far-off": McpRoute("http://mcp.test/", "http", {})}
    return replace(grant(far, local_mcp=["near"], **policy), base=base, profile=PROFILES[base])


def call(name, arguments, **more):
    head = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)} | more
    return Call("id", False, [head], [(head, "arguments")])


def need(base, made, **rule):
    return Rules([OperatorRule(**rule)], on(base)).for_call(made)


@pytest.mark.parametrize(
    "command",
    [
        *("git push", "GIT  PUSH", "/usr/bin/git -C app push", "cd a&&git push;ls", "(git push)", "git \\\n push"),
        *("g'i't \"push\"", "g\\it push", "sh -c 'git push'", "echo $(git push)", "echo `git push`", "A=b git\tpush"),
        *("git $verb", "$tool push", "a; ${tool} x", "$(which x) y", "eval x", "base64 -d x | sh", "git${IFS}push"),
        *("rm -rf x", "rm -fr x", "rm -r -f x", "rm x -Rvf", "find . | xargs rm -rf", "kubectl delete pod/prod-1"),
    ],
)
def test_a_command_that_may_be_the_one_is_held(command):
    assert need("claude-code", call("Bash", {"command": command}), commands=["git push", "rm -rf", "kubectl prod-*"])


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        "git pushy",
        "digit push",
        "push git",
        "rm -r x",
        "echo $HOME | sha256sum",
        'git commit -m "$(cat x)"',
    ],
)
def test_others_are_not(command):
    given = {"command": command, "description": "Before the git push"}
    assert not need("claude-code", call("Bash", given), commands=["git push", "rm -rf"])


@pytest.mark.parametrize("base", PROFILES)
def test_each_bases_shell_is_known_under_every_name(base):
    for tool in PROFILES[base].tools_named("shell"):
        assert need(base, call(tool, {"commands": ["git", "push"]}), tools=["shell"])
        assert need(base, call(tool, {"commands": ["git", "push"]}), tools=["BASH"])
    assert need(base, call(PROFILES[base].tools_named("shell")[0], {"cmd": ["git", "push"]}), commands=["git push"])
    spelt = PROFILES[base].acp.mcp_tool_name.replace("${server}", "near").replace("${tool}", "wipe")
    for name in ("mcp__near__wipe", "mcp__near", "MCP__near__*", "mcp__*", "mcp__*__wipe"):
        assert need(base, call(spelt, {}), tools=[name])
    assert not need(base, call(spelt, {}), tools=["mcp__near__wip", "mcp__far-off", "shell"])


@pytest.mark.parametrize(
    ("made", "is_held"),
    [
        (call("exec_command", '{"cmd": "git push", "cmd": "ls"}'), True),
        (call("exec_command", '{"cmd": "git pu'), True),
        (call("write_stdin", {"chars": "git push\n"}), True),
        (call("write_stdin", {"chars": "git pu"}), True),
        (call("write_stdin", {"chars": "git \\\n"}), True),
        *((call("write_stdin", {"chars": typed}), False) for typed in ("", "y\n", "\x03")),
        (call("exec_command", {"cmd": "git push"}, namespace="mcp__near"), False),
        (call("exec", code_mode.run("git push")), True),
        (call("exec", code_mode.run("git status # it's fine")), False),
        (call("exec", "await tools.apply_patch('git push')"), False),
        (call("exec", 'tools.exec_command({"cmd": `ls`}) // git push'), False),
        (call("exec", r'tools.exec_command({cmd: "git\x20pu\u0073h"})'), True),
        (call("exec", r'tools.exec_command({cmd: "ls\ngit push"})'), True),
        (call("exec", 'tools.exec_command({cmd: "git pu" + "sh"})'), True),
        (call("exec", "tools.exec_command({cmd: `git ${verb}`})"), True),
        (call("exec", "tools.exec_command({cmd: `git pu${rest}`})"), True),
        (call("exec", "tools.exec_command({cmd})"), True),
        (call("exec", "tools.exec_command(given)"), True),
        (call("exec", "tools.exec_command({...given})"), True),
        (call("exec", "const run = tools.exec_command; run(x)"), True),
        (call("exec", "`${await tools.exec_command(x)}`"), True),
        (call("exec", 'tools["exec_" + "command"](x)'), True),
        (call("exec", 'tools.write_stdin({session_id: 1, chars: "git pu"})'), True),
    ],
)
def test_codex_has_more_ways_to_a_shell(made, is_held):
    assert bool(need("codex", made, commands=["git push"])) == is_held


def test_a_script_is_held_for_the_tools_that_it_may_call():
    def held(script, name):
        return bool(need("codex", call("exec", script), tools=[name]))

    assert (
        held("tools.apply_patch(x)", "Write")
        and held("tools[x](y)", "Write")
        and not held("tools.view_image(x)", "Write")
    )
    assert held("tools.mcp__near__wipe({})", "mcp__near__wipe") and held("tools[x](y)", "mcp__near__wipe")
    for script in ("tools.mcp__far_off__wipe({})", "tools[x](y)"):  # The relay holds these.
        assert not held(script, "mcp__far-off__wipe") and not held(script, "mcp__far-off")
    assert not held("tools[x](y)", "mcp__absent__wipe")
    assert tool_use(on("codex"), call("exec", code_mode.run('echo "a"'))).command == 'echo "a"'


def test_one_more_rule_can_only_tighten():
    strict, lax = OperatorRule(tools=["shell"], other_person=True, expire_seconds=60), ApprovalRule(commands=["*"])
    for rules in ([strict, lax], [lax, strict]):
        assert Rules(rules, on("goose")).for_call(call("shell", {"command": "ls"}))[1:] == (True, 60)
    assert not need("goose", call("shell", {}), tools=["shell"], bases=["codex"])


@pytest.mark.parametrize(
    ("rule", "held"),
    [
        ({"writes": ["*"]}, "post delete main tag"),
        ({"writes": [" delete "]}, "delete"),
        ({"writes": ["post HTTPS://API.test:443/Repos/"]}, "post"),
        ({"writes": ["https://api.test/*/pulls"]}, "post"),
        ({"writes": ["https://api.test/rep"]}, ""),
        ({"writes": ["https://git.test/app"]}, "main tag"),
        ({"pushes": ["*"]}, "main tag"),
        ({"pushes": ["main"]}, "main"),
        ({"pushes": ["v*"]}, "tag"),
        ({"pushes": ["refs/heads/v*"]}, ""),
    ],
)
def test_writes_and_pushes(rule, held):
    git = Place.of("https://git.test/app.git/git-receive-pack")
    requests = {
        "post": ("POST", Place.of("https://api.test/repos/a/pulls")),
        "delete": ("DELETE", Place.of("https://api.test/repos/a")),
        "main": ("POST", git, ["refs/heads/a", "refs/heads/main"]),
        "tag": ("POST", git, ["refs/tags/v1"]),
    }
    rules = Rules([ApprovalRule(**rule)], on("codex"))
    assert [name for name, request in requests.items() if rules.for_write(*request)] == held.split()


@pytest.mark.parametrize(
    "rule",
    [
        *({}, {"hosts": ["*"]}, {"tools": "Bash"}, {"tools": [" "]}, {"tool": ["Bash"]}, {"pushes": ["a b"]}),
        *({"writes": [each]} for each in ("GET", "api.test/x", "POST /x", "https://*.test", "https://a:b@api.test")),
        *({"tools": ["Bash"], "expire_seconds": each} for each in (0, True, 10**7)),
    ],
)
def test_a_faulty_rule_is_refused(rule):
    with pytest.raises(ValidationError):
        ApprovalRule(**rule)


@pytest.mark.parametrize(
    ("rule", "policy", "words"),
    [
        (ApprovalRule(tools=["Bsah"]), {}, "only exec_command"),
        (OperatorRule(tools=["Read"]), {}, "`bases`"),
        (OperatorRule(tools=["Read"], bases=["claude-code"]), {}, None),
        (ApprovalRule(tools=["mcp__other__x"]), {}, "far-off, fumehood, near"),
        (OperatorRule(tools=["mcp__other__x"]), {}, None),
        (ApprovalRule(tools=["mcp__far-off__x", "write", "WebSearch"]), {}, None),
        (ApprovalRule(tools=["WebSearch"]), {"provider_tools": ["web_search"]}, "provider runs"),
        (OperatorRule(tools=["mcp__*__x"]), {"mcp_hosts": ["mcp.test"], "hosts": ["*.test"]}, "could call it unseen"),
        (ApprovalRule(pushes=["*"]), {"hosts": ["git.test"]}, "no git remote"),
        (ApprovalRule(writes=["https://api.test"]), {}, "does not inspect"),
        (OperatorRule(writes=["https://api.test"]), {}, None),
        (OperatorRule(writes=["https://api.test"]), {"hosts": ["api.test"]}, "does not inspect"),
    ],
)
def test_a_rule_that_would_hold_nothing_is_refused(rule, policy, words):
    problem = unenforceable([rule], on("codex", **policy))
    assert words in problem if words else problem is None


@pytest.mark.parametrize(
    "rule",
    [
        {"tools": ["Bsah"]},
        {"tools": ["Read"], "bases": ["codex"]},
        {"hosts": ["*"], "bases": ["codx"]},
        {"writes": ["https://apj.test"]},
    ],
)
def test_the_operators_slip_is_found_when_the_settings_are_read(rule):
    good = {"tools": ["read", "mcp__a"], "writes": ["PUT https://API.test:443/x"]}
    policy = grant(api={"a": {"url": "https://api.test", "allow": ["PUT /x"]}}).policy
    with pytest.raises(ValueError, match=r"^approvals\.rules\.1\."):
        ApprovalSettings(rules=[good, rule]).check("approvals", PROFILES, [policy])


def test_a_clients_rules_are_few():
    with pytest.raises(ValidationError, match="at most 100"):
        TypeAdapter(ApprovalRules).validate_python([{"commands": ["a"] * 60}] * 2)


def test_no_yes_opens_a_way_round_the_mcp_relay():
    rules = Rules([OperatorRule(hosts=["*"])], on("codex", mcp_hosts=["mcp.test"]))
    assert rules.for_host("other.test", 443) and not rules.for_host("mcp.test", 443)
