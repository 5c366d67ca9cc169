import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.plugins import Bundle
from tests.unit.plugins.packages import bundle, from_wire, refusal


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(["a", "b/c", "b/报告 1.txt", ".d"]), st.text() | st.binary()))
def test_storage_keeps_the_bytes_and_the_field_they_came_in(contents):
    stored = b"".join(bundle(contents).dump())
    returned = {
        file["path"]: file["content"] if "content" in file else base64.b64decode(file["content_b64"])
        for file in Bundle.load(stored).to_wire()
    }
    assert returned == contents
    assert b"".join(bundle(dict(reversed(contents.items()))).dump()) == stored


@pytest.mark.parametrize("path", ["", "/a", "../a", "a/../b", "./a", "a//b", "a/", "a\\b", "a\0", "a\n", "x" * 256])
def test_an_unsafe_path_is_refused_by_name(path):
    error = refusal(bundle, {path: ""})
    assert (error.status, error.code, error.param, error.detail["path"]) == (422, "plugin_invalid", "files", path)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "must be an array"),
        (["a"], "File 0"),
        ([{"path": "a"}], "exactly one"),
        ([{"path": "a", "content": 1}], "exactly one"),
        ([{"path": "a", "content": "", "content_b64": ""}], "exactly one"),
        ([{"path": "a", "content": "", "mode": 1}], "'mode'"),
        ([{"path": "a", "content_b64": "*"}], "base64"),
        ([{"path": "a", "content": "\ud800"}], "Unicode"),
        ([{"path": "\ud800", "content": ""}], "Unicode"),
        ([{"path": "a", "content": ""}] * 2, "twice"),
        ([{"path": path, "content": ""} for path in ("a/b/c", "a.txt", "a")], "both a file and a folder"),
    ],
)
def test_a_malformed_list_is_refused_with_the_cause(files, cause):
    assert cause in refusal(from_wire, files).message


def test_wrapped_base64_and_a_null_for_the_unused_field_are_accepted():
    assert from_wire([{"path": "a", "content": None, "content_b64": "AAEC\r\nAwQF\n"}]).contents == {
        "a": bytes(range(6))
    }


@pytest.mark.parametrize("contents", [{"a": "é" * 2**20, "b": "x"}, dict.fromkeys(map(str, range(21)), "")])
def test_a_package_past_a_limit_is_too_large(contents):
    error = refusal(bundle, contents)
    assert (error.status, error.code, error.detail["max_bytes"]) == (413, "file_too_large", 2**21)
