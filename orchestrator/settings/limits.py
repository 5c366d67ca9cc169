"""Limits on requests and turns."""

from pydantic import ByteSize, Field, PositiveInt

from orchestrator.settings.section import GIB, KIB, MIB, Section, Size


class Limits(Section):
    turn_seconds: PositiveInt = 30 * 60
    max_turn_seconds: PositiveInt = 24 * 3600
    build_seconds: PositiveInt = 30 * 60
    turn_event_bytes: Size = ByteSize(256 * MIB)
    turn_decisions: PositiveInt = 20_000
    line_bytes: Size = ByteSize(64 * MIB)
    request_bytes: Size = ByteSize(64 * MIB)
    json_depth: int = Field(default=100, ge=10, le=190)
    input_text_bytes: Size = ByteSize(4 * MIB)
    metadata_bytes: Size = ByteSize(256 * KIB)
    open_requests: PositiveInt = 1024
    buffered_bytes: Size = ByteSize(32 * MIB)
    keyless_open_requests: PositiveInt = 64
    keyless_requests_per_minute: PositiveInt = 600
    upload_bytes: Size = ByteSize(1 * GIB)
    image_bytes: Size = ByteSize(20 * MIB)
    attachments: PositiveInt = 500
    history_bytes: Size = ByteSize(512 * KIB)
    package_bytes: Size = ByteSize(64 * MIB)
    package_files: PositiveInt = 5000
    check_output_bytes: Size = ByteSize(64 * KIB)
    schema_bytes: Size = ByteSize(128 * KIB)
    schema_seconds: PositiveInt = 2
    answer_retries: int = Field(default=2, ge=0, le=20)
    steers: PositiveInt = 100
    steering_bytes: Size = ByteSize(256 * KIB)
    inside_sessions: int = Field(default=8, ge=0)
    inside_connections: int = Field(default=64, ge=1, le=64)  # A sandbox's link has room for no more.
    inside_seconds: PositiveInt = 12 * 3600
    diff_text_bytes: Size = ByteSize(8 * MIB)
    render_bytes: Size = ByteSize(512 * KIB)
    render_seconds: PositiveInt = 4
    renders_per_minute: PositiveInt = 3000
    ignore_steps: PositiveInt = 30_000_000
    citations: PositiveInt = 100
    memories: PositiveInt = 2000
    memory_depth: int = Field(default=16, ge=1, le=100)
    memory_grants: PositiveInt = 1000
    memory_record_bytes: Size = ByteSize(64 * KIB)
    memory_request_bytes: Size = ByteSize(256 * KIB)
    memory_answer_bytes: Size = ByteSize(4 * MIB)
    memory_open_facts: PositiveInt = 16
    memory_scope: PositiveInt = 200
    memory_search_matches: int = Field(default=100, ge=1, le=10_000)
    memory_graph_nodes: PositiveInt = 1000
    memory_prime_tokens: int = Field(default=2000, ge=0)
    min_free_disk_bytes: Size = ByteSize(256 * MIB)
