# Each route's bodies, by the name of its function. A body is the name of a JSON schema in schemas.yaml, or a table from
# media type to such a name (or to null). `takes` is the request, `gives` the 200 answer, and `also` any other status
# whose body is not just the error envelope.

create_response: {takes: Task, gives: &response_or_events {application/json: Response, text/event-stream: ResponseFrame}}
read_response: {gives: *response_or_events}
list_input_items: {gives: InputItemList}
cancel_response: {gives: Response}
delete_response: {gives: Deleted}

discover: {gives: Discovery}
list_models: {gives: ModelList}
read_model: {gives: SdkModel}

list_harnesses: {gives: HarnessList}
create_harness: {takes: HarnessWrite, gives: Harness}
read_harness: {gives: Harness}
update_harness: {takes: HarnessWrite, gives: Harness}
delete_harness: {gives: Deleted}
list_harness_models: {gives: HarnessModels}
follow_harness: {gives: {text/event-stream: FeedFrame}}
read_skill_files: {gives: Package}
read_plugin_files: {gives: Package}
export_harness: {gives: Plugin}

list_sessions: {gives: SessionList}
read_session: {gives: Session}
list_turns: {gives: TurnList}
read_diff: {gives: {text/x-diff: null}}
list_workspace: {gives: Workspace}
download_workspace_file: {gives: {"*/*": null}}
cancel_session: {gives: SessionStatus}
delete_session: {gives: Deleted}
delete_trace: {gives: Deleted}

upload_file: {takes: {multipart/form-data: Upload}, gives: File}
list_uploads: {gives: FilePage}
read_file: {gives: File}
download_file: &download
  gives: {"*/*": null}
  also: {206: [The range that was asked for., {"*/*": null}]}
delete_file: {gives: Deleted}
list_artifacts: {gives: FileList}
download_archive: {gives: {application/zip: null}}
read_container: {gives: Container}
list_container_files: {gives: FilePage}
read_container_file: {gives: File}
download_artifact: *download
preview_artifact:
  also: {501: [This server converts no files., Error]}

share_session: {takes: ShareRequest, optional: true, gives: Share}
read_share: {gives: Share}
revoke_share: {gives: Share}
view_share:
  gives: {application/json: SharedSession, text/html: null}
  also: {404: [There is no such link., {application/json: Error, text/html: null}]}
download_shared_file: *download

create_environment: {takes: EnvironmentWrite, gives: Environment}
list_environments: {gives: EnvironmentList}
list_runtimes: {gives: Runtimes}
check_package: {gives: PackageCheck}
read_environment: {gives: Environment}
update_environment: {takes: EnvironmentWrite, gives: Environment}
delete_environment: {gives: Deleted}
start_build: {gives: Build}
read_build: {gives: Build}
list_versions: {gives: VersionList}
activate_version: {gives: Environment}
list_environment_harnesses: {gives: EnvironmentHarnesses}
list_source_files: {gives: SourceListing}
download_source_file: {gives: {"*/*": null}}
write_source_file: {takes: {application/octet-stream: Bytes}, optional: true, gives: SourceEntry}
delete_source_file: {gives: SourceDeleted}
create_source_directory: {takes: NewDirectory, gives: SourceEntry}
import_source: {takes: {application/json: GitImport, application/octet-stream: Bytes}, gives: ImportResult}

read_tenant_audit: {gives: AuditPage}
read_session_audit: {gives: AuditPage}

check_liveness: {gives: Health}
check_readiness: {gives: Health}
read_metrics: {gives: {text/plain: null}}
