# JSON Schemas. "@Name" stands for a reference to another. Answers may gain fields, so none forbids unknown ones, but
# the tests hold each field that the server sends to be listed here.

Error:
  type: object
  required: [error]
  properties: {error: "@Problem"}
Problem:
  type: object
  required: [type, code, message, param, detail]
  properties:
    type:
      enum: [invalid_request_error, authentication_error, permission_error, rate_limit_error, harness_error, server_error]
    code: &text {type: string}
    message: *text
    param: &text_or_null {type: [string, "null"]}
    detail: {type: [object, "null"]}
Deleted:
  type: object
  required: [id, deleted]
  properties: {id: *text, object: *text, deleted: {const: true}, sessions: {const: kept}}
Health:
  type: object
  required: [status]
  properties:
    status: {const: ok}
    checks: {type: object, properties: {engine: &flag {type: boolean}, store: *flag}}
Discovery:
  type: object
  required: [object, protocol, versions, default_version, conformance_class, capabilities]
  properties:
    object: {const: uhp.discovery}
    protocol: {const: uhp}
    versions: &texts {type: array, items: *text}
    default_version: *text
    conformance_class: {const: full}
    capabilities: {type: object, additionalProperties: *flag}
    plugin_schemas: *texts
    implementation: {type: object, properties: {name: *text, version: *text}}

Task:
  description: Other fields are accepted, and named in the response's `metadata.ignored_fields`.
  type: object
  required: [input]
  examples: [{input: "say hello"}]
  properties:
    input: {anyOf: [{type: string, minLength: 1}, {type: array, minItems: 1, maxItems: 10000, items: "@InputItem"}]}
    model: {type: [string, "null"], description: "Unset or `default`: the harness's own."}
    metadata: {type: [object, "null"], properties: {harness_id: *text_or_null, environment: *text_or_null}}
    environment: {type: [string, "null"], description: The same as `metadata.environment`.}
    stream: &flag_or_null {type: [boolean, "null"]}
    background: *flag_or_null
    previous_response_id: *text_or_null
    branch: *flag_or_null
    instructions: *text_or_null
    store: *flag_or_null
    max_output_tokens: &budget {type: [integer, "null"], minimum: 1, maximum: 2147483647}
    reasoning:
      type: [object, "null"]
      properties: {effort: &effort {enum: [none, minimal, low, medium, high, xhigh, max, null]}}
    max_step: *budget
    timeout_seconds: *budget
    fumehood_repository: {anyOf: [{type: string, description: A URL.}, "@RepositorySource", {type: "null"}]}
    fumehood_check: {type: [string, "null"], maxLength: 30000, description: A shell command to run after the agent.}
RepositorySource:
  description: Either `url`, or the `file_id` of a git bundle or of a tar of a checkout.
  type: object
  additionalProperties: false
  properties: {url: *text_or_null, file_id: *text_or_null, ref: *text_or_null, submodules: {type: boolean}}
Check:
  type: object
  required: [command, status, exit_code, output, output_truncated]
  properties:
    command: *text
    status: {enum: [passed, failed, stopped, not_run]}
    exit_code: {type: [integer, "null"]}
    output: *text
    output_truncated: {type: boolean}
InputItem:
  anyOf:
    - type: object
      required: [role, content]
      properties:
        id: *text
        type: {const: message}
        role: {enum: [user, assistant, system, developer]}
        content: {anyOf: [*text, {type: array, maxItems: 10000, items: "@InputPart"}]}
    - type: object
      required: [type, input_request_id, answer]
      properties: {id: *text, type: {const: input_response}, input_request_id: *text, answer: *text}
    - type: object
      required: [type]
      properties: {id: *text, type: {const: resume}, note: *text_or_null}
InputPart:
  description: Text needs `text`. A file or an image needs `file_id`, or else a data URL in `file_data` or `image_url`.
  type: object
  required: [type]
  properties:
    type: {enum: [input_text, output_text, input_file, input_image]}
    text: *text_or_null
    filename: *text_or_null
    file_id: *text_or_null
    file_data: *text_or_null
    image_url: *text_or_null
    fumehood_executable: {type: boolean}
    fumehood_folder: {type: boolean, description: The file is a tar of a folder's content.}
InputItemList:
  type: object
  required: [object, data, has_more]
  properties:
    <<: &page {object: {const: list}, has_more: *flag, first_id: *text, last_id: *text}
    data: {type: array, items: "@InputItem"}
Response:
  type: object
  required:
    [id, object, created_at, status, error, incomplete_details, previous_response_id, model, output, store, usage, metadata]
  properties:
    id: *text
    object: {const: response}
    created_at: &seconds {type: integer, description: Unix seconds.}
    status: &status {enum: [in_progress, completed, incomplete, failed, cancelled]}
    error: {anyOf: ["@Problem", {type: "null"}]}
    incomplete_details: {type: [object, "null"], required: [reason], properties: {reason: *text}}
    previous_response_id: *text_or_null
    model: *text
    output: {type: array, items: "@OutputItem"}
    store: *flag
    background: *flag
    usage: {anyOf: ["@Usage", {type: "null"}]}
    reasoning: {type: object, properties: {effort: *effort, applied: {type: string, description: "An effort, or `default`."}}}
    metadata:
      description: The client's own keys come back too.
      type: object
      required: [session_id]
      additionalProperties: true
      properties:
        session_id: *text
        harness_id: *text
        environment: *text
        environment_version: {type: integer}
        ignored_fields: *texts
        branched_from: *text
        voided_input_requests: *texts
        fumehood_scripted_model: *flag
        fumehood_limit: {type: string, description: The setting that stopped the task.}
        fumehood_denials: {type: array, items: {type: object, properties: {kind: *text, target: *text, reason: *text, allow_with: *text}}}
        fumehood_check: "@Check"
        fumehood_left_out:
          type: array
          items:
            type: object
            properties: {kind: {enum: [image, file, reasoning]}, digest: *text, model: *text, reason: *text, response_id: *text}
        fumehood_unavailable_mcp_servers: {type: array, items: {type: object, properties: {name: *text, reason: *text}}}
    parallel_tool_calls: *flag
    tool_choice: *text
    tools: {type: array, maxItems: 0}
Usage:
  type: object
  required: [input_tokens, output_tokens, total_tokens]
  properties:
    input_tokens: &count {type: integer, minimum: 0}
    output_tokens: *count
    total_tokens: *count
    cache_read_tokens: *count
    cache_write_tokens: *count
    input_tokens_details: {type: object, properties: {cached_tokens: *count, cache_write_tokens: *count}}
    output_tokens_details: {type: object, properties: {reasoning_tokens: *count}}
OutputItem:
  oneOf:
    - type: object
      required: [id, type, status, role, content]
      properties:
        <<: &item {id: *text, status: {enum: [in_progress, completed, incomplete]}}
        type: {const: message}
        role: {const: assistant}
        content: {type: array, items: "@TextPart"}
    - type: object
      required: [id, type, status, summary]
      properties: {<<: *item, type: {const: reasoning}, summary: {type: array, items: "@TextPart"}}
    - type: object
      required: [id, type, status, call_id, name, arguments]
      properties: {<<: *item, type: {const: function_call}, call_id: *text, name: *text, arguments: *text}
    - type: object
      required: [id, type, status, call_id, output]
      properties: {<<: *item, type: {const: function_call_output}, call_id: *text, output: *text}
    - type: object
      required: [id, type, status, message, retry_at]
      properties: {<<: *item, type: {const: fumehood_wait}, message: *text, retry_at: *seconds}
    - type: object
      required: [id, type, status, kind, prompt]
      properties:
        <<: *item
        type: {const: input_request}
        kind: {enum: [choice, confirm, free_text, secret]}
        prompt: *text
        options: {type: array, items: {type: object, required: [id, label], properties: {id: *text, label: *text}}}
TextPart:
  type: object
  required: [type, text]
  properties: {type: {enum: [output_text, summary_text]}, text: *text, annotations: {type: array, items: "@Citation"}}
Citation:
  type: object
  required: [type, container_id, file_id, filename, download_url, start_index, end_index]
  properties:
    type: {const: container_file_citation}
    container_id: *text
    file_id: *text
    filename: *text
    download_url: *text
    start_index: *count
    end_index: *count
Event:
  description: "`response.created` is first, and `response.completed`, `.incomplete` or `.failed` last."
  type: object
  required: [type, sequence_number]
  properties:
    type: *text
    sequence_number: *count
    response: "@Response"
    output_index: *count
    item: "@OutputItem"
    item_id: *text
    content_index: *count
    summary_index: *count
    part: "@TextPart"
    delta: *text
    text: *text
    logprobs: {type: array, maxItems: 0}
    name: *text
    arguments: *text
    annotation_index: *count
    annotation: "@Citation"
ResponseFrame:
  description: One server-sent event. Its `id` is the sequence number, for `Last-Event-ID`.
  type: object
  properties:
    id: *text
    event: *text
    data: {type: string, contentMediaType: application/json, contentSchema: "@Event"}
FeedFrame:
  description: One server-sent event. The stream has no end.
  type: object
  properties:
    data:
      type: string
      contentMediaType: application/json
      contentSchema: {type: object, properties: {session_id: *text, response_id: *text, replay: *flag, event: "@Event"}}

Models:
  type: object
  required: [default, models]
  properties: &models
    default: *text
    models:
      type: array
      items:
        type: object
        required: [id, available]
        properties: {id: *text, backend: *text, available: *flag, default: *flag, reasoning: *texts}
HarnessModels:
  type: object
  required: [harness_id, backend, default, fallback, models]
  properties: {<<: *models, harness_id: *text, backend: *text, fallback: *text}
SdkModel:
  type: object
  required: [id, object]
  properties: {id: *text, object: {const: model}, created: *seconds, owned_by: *text}
ModelList:
  type: object
  required: [backends, object, data]
  properties:
    backends: {type: object, additionalProperties: "@Models"}
    object: {const: list}
    data: {type: array, items: "@SdkModel"}

HarnessWrite:
  description: A harness as it was read is accepted too, in camelCase. Any other field is refused.
  type: object
  examples: [{name: Reviewer, base: claude-code, system_prompt: Review the code.}]
  properties:
    name: {type: [string, "null"], maxLength: 200}
    base: {type: [string, "null"], description: "Required to create a harness, and never changed."}
    default_model: *text_or_null
    system_prompt: *text_or_null
    mcp_servers:
      type: [array, "null"]
      maxItems: 100
      items:
        type: object
        required: [name, url]
        properties:
          name: *text
          url: *text
          transport: {enum: [http, sse, null]}
          enabled: *flag_or_null
          headers: {type: [object, "null"], additionalProperties: *text, description: Never read back.}
          auth: {type: [string, "null"], description: A bearer token. Never read back.}
    skills:
      type: [array, "null"]
      maxItems: 500
      items:
        type: object
        required: [name]
        properties:
          <<: &package {name: *text, enabled: *flag_or_null, files: &files {type: array, items: "@PackageFile"}, blob: *text}
          content: {type: string, description: A lone SKILL.md.}
    plugins: {type: [array, "null"], maxItems: 100, items: {type: object, properties: *package}}
    disabled_tools: {type: [array, "null"], maxItems: 1000, items: *text}
    max_step: *budget
    timeout_seconds: *budget
    environment: *text_or_null
    fumehood_egress: {type: [string, "null"], description: An egress policy that the tenant was granted.}
    reasoning_effort: *effort
    fumehood_helper_models: {type: [array, "null"], maxItems: 20, items: *text}
    fumehood_git_identity: {type: [object, "null"], additionalProperties: false, properties: {name: *text, email: *text}}
    fumehood_project_instructions: *flag_or_null
Harness:
  type: object
  required: [id, object, name, base, createdAt]
  properties:
    id: *text
    object: {const: harness}
    name: *text
    base: *text
    baseLabel: *text
    defaultModel: *text
    systemPrompt: *text
    mcpServers:
      type: array
      items:
        type: object
        required: [name, url]
        properties: {name: *text, url: *text, transport: {enum: [http, sse]}, enabled: *flag, fumehood_credentials: *texts}
    skills: {type: array, items: {type: object, properties: {name: *text, enabled: *flag, blob: *text}}}
    plugins: {type: array, items: "@Plugin"}
    disabledTools: *texts
    maxStep: *budget
    timeoutSeconds: *budget
    environment: *text
    fumehood_egress: *text
    reasoningEffort: *effort
    fumehood_helper_models: *texts
    fumehood_git_identity: {type: object, properties: {name: *text, email: *text}}
    fumehood_project_instructions: *flag
    createdAt: &milliseconds {type: integer, description: Unix milliseconds.}
HarnessList:
  type: object
  required: [harnesses]
  properties: {harnesses: {type: array, items: "@Harness"}}
Plugin:
  type: object
  required: [name, enabled, manifest, mcpServers, skills, skipped]
  properties:
    name: *text
    enabled: *flag
    blob: *text
    files: *files
    manifest: {type: object}
    mcpServers: &objects {type: array, items: {type: object}}
    skills: *objects
    skipped: {type: array, items: {type: object, properties: {path: *text, reason: *text}}}
PackageFile:
  type: object
  required: [path]
  properties: {path: *text, content: *text, content_b64: *text}
Package:
  type: object
  required: [files]
  properties: {files: *files}

Session:
  type: object
  required: [id, object, title, status, created_at, updated_at]
  properties:
    id: *text
    object: {const: session}
    harness_id: *text
    container_id: *text
    title: *text
    status: *status
    created_at: *seconds
    updated_at: *seconds
    environment: *text
    branched_from: {type: object, properties: {response_id: *text, session_id: *text, turn: *count}}
    fumehood_repository: {type: object, properties: {url: *text_or_null, ref: *text_or_null, commit: *text_or_null}}
Workspace:
  type: object
  required: [entries]
  properties:
    entries:
      type: array
      items:
        type: object
        required: [path, type]
        properties:
          path: *text
          type: {enum: [file, folder, link]}
          bytes: *count
          executable: *flag
          sha256: *text
          target: *text
          listed: {type: boolean, description: Whether a folder's content is in this listing.}
SessionList:
  type: object
  required: [sessions, next_cursor]
  properties: {sessions: {type: array, items: "@Session"}, next_cursor: *text_or_null}
SessionStatus:
  type: object
  required: [id, status]
  properties: {id: *text, status: *status}
Turn:
  type: object
  required: [id, status, user, assistant, tools, files, created_at, completed_at, imported]
  properties:
    id: *text
    status: *status
    user: *text
    assistant: *text
    tools: {type: array, items: {type: object, properties: {call_id: *text, name: *text, arguments: *text, output: *text}}}
    files: {type: array, items: "@File"}
    created_at: *seconds
    completed_at: &seconds_or_null {type: [integer, "null"], description: Unix seconds.}
    imported: *flag
    branchable: *flag
TurnList:
  type: object
  required: [turns]
  properties: {turns: {type: array, items: "@Turn"}}
ShareRequest:
  type: object
  properties: {enabled: {type: boolean, default: true}}
Share:
  type: object
  required: [id, object, url, enabled]
  properties: {id: *text, object: {const: session.share}, url: *text, enabled: *flag}
SharedSession:
  type: object
  required: [object, session, turns, files]
  properties:
    object: {const: session.shared}
    session: "@Session"
    turns: {type: array, items: "@Turn"}
    files: {type: array, items: "@File"}

Bytes: {type: string, format: binary}
Upload:
  type: object
  required: [file]
  properties: {file: "@Bytes", purpose: {type: string, default: user_data}}
File:
  type: object
  required: [id, filename]
  properties:
    id: *text
    object: {enum: [file, container.file]}
    filename: *text
    bytes: *count
    created_at: *seconds
    purpose: *text
    status: {const: processed}
    container_id: *text
    path: *text
    source: {enum: [assistant, user]}
FileList:
  type: object
  required: [files]
  properties: {files: {type: array, items: "@File"}}
FilePage:
  type: object
  required: [object, data, has_more]
  properties: {<<: *page, data: {type: array, items: "@File"}}
Container:
  description: The name of a session's files. It says nothing about a sandbox.
  type: object
  required: [id, object]
  properties: {id: *text, object: {const: container}, name: *text, status: *text, created_at: *seconds, last_active_at: *seconds}

EnvironmentWrite:
  description: What an update leaves out stays as it was.
  type: object
  required: [name]
  properties:
    name: {type: string, minLength: 1, maxLength: 200}
    description: *text_or_null
    entry: *text_or_null
    packages: {type: [object, "null"], additionalProperties: false, properties: {pip: *texts, npm: *texts, apt: {type: array, maxItems: 0}}}
    runtime: {type: [object, "null"], properties: {python: *text}}
    fumehood_egress: {type: [string, "null"], description: The egress policy of its builds and imports.}
    fumehood_base: {type: [string, "null"], description: The base in whose image it is built.}
Environment:
  type: object
  required: [id, object, name, slug, status, mount, version]
  properties:
    id: *text
    object: {const: environment}
    name: *text
    slug: *text
    description: *text
    entry: *text
    status: {enum: [empty, building, ready, failed]}
    mount: *text
    version: &version_or_null {type: [integer, "null"]}
    latestVersion: *version_or_null
    files: {type: object, properties: {count: *count, bytes: *count}}
    packages: &installed {type: array, items: {type: object, properties: {manager: *text, name: *text, version: *text}}}
    declared:
      type: object
      additionalProperties: {type: array, items: {type: object, properties: {spec: *text, name: *text, version: *text}}}
    runtime: {type: object, properties: {python: *text}}
    versions: {type: array, items: "@Version"}
    build: {anyOf: ["@Version", {type: "null"}]}
    fumehood_egress: *text
    fumehood_base: *text
    createdAt: *milliseconds
    updatedAt: *milliseconds
EnvironmentList:
  type: object
  required: [environments]
  properties: {environments: {type: array, items: "@Environment"}}
Version:
  type: object
  required: [version, status]
  properties: &version
    version: *count
    status: {enum: [building, ready, failed]}
    stage: *text
    started_at: *seconds_or_null
    finished_at: *seconds_or_null
    error: *text
    files: *count
    bytes: *count
    packages: *count
VersionList:
  type: object
  required: [id, active, versions]
  properties: {id: *text, active: *version_or_null, versions: {type: array, items: "@Version"}}
Build:
  type: object
  required: [id, object, version, status]
  properties: {<<: *version, id: *text, object: {const: environment.build}, log: *text, packages: *installed}
EnvironmentHarnesses:
  type: object
  required: [id, harnesses]
  properties: {id: *text, harnesses: {type: array, items: {type: object, properties: {id: *text, name: *text, base: *text}}}}
Runtimes:
  type: object
  required: [python, node, os, apt]
  properties: {python: *texts, node: *texts, os: {type: object, properties: {name: *text, version: *text}}, apt: *flag}
PackageCheck:
  type: object
  required: [object, manager, name, spec, exists]
  properties:
    object: {const: environment.package}
    manager: {enum: [pip, npm]}
    name: *text
    spec: *text
    exists: {type: [boolean, "null"], description: Null if the registry could not be asked.}
    latest: *text
    version: *text
    error: *text
SourceEntry:
  type: object
  required: [path, dir]
  properties: {path: *text, dir: *flag, bytes: *count, mtime: *seconds}
SourceListing:
  type: object
  required: [entries, count, bytes]
  properties: {entries: {type: array, items: "@SourceEntry"}, count: *count, bytes: *count}
SourceDeleted:
  type: object
  required: [path, deleted]
  properties: {path: *text, deleted: {const: true}}
NewDirectory:
  type: object
  required: [path]
  properties: {path: *text}
GitImport:
  type: object
  required: [git]
  properties: {git: {type: object, required: [url], properties: {url: *text, ref: *text}}, replace: *flag}
ImportResult:
  type: object
  required: [written, skipped, count, bytes]
  properties: {written: *count, skipped: *count, count: *count, bytes: *count}

AuditPage:
  type: object
  required: [object, data, has_more]
  properties:
    object: {const: list}
    has_more: *flag
    data:
      type: array
      items:
        description: Each kind of entry has further fields of its own.
        type: object
        required: [chain, number, tenant, at, kind, mac]
        additionalProperties: true
        properties: {chain: *text, number: *count, tenant: *text, at: {type: number}, kind: *text, mac: *text}
