// The parts of /openapi.json that the console reads.

export interface Shape {
  vcpu: number | null;
  memory_mib: number | null;
  disk_mib: number | null;
}

export interface Sandbox {
  id: string;
  name: string | null;
  state: string;
  state_reason: string | null;
  template: string | null;
  parent_id: string | null;
  source_snapshot_id: string | null;
  runtime: string | null;
  accelerator: string | null;
  shape: Shape;
  metadata: Record<string, string | number | boolean>;
  workdir: string | null;
  volume_mounts: VolumeMount[] | null;
  expires_at: string | null;
  delete_at: string | null;
  created_at: string;
  updated_at: string;
}

export interface VolumeMount {
  volume: string;
  path: string;
  subpath?: string | null;
  read_only: boolean;
}

export interface Volume {
  id: string;
  name: string;
  state: string;
  size_mib: number;
  used_bytes: number | null;
  sandbox_ids: string[];
  created_at: string;
}

export interface Operation {
  id: string;
  state: string;
  progress_message: string;
  target_id: string;
  result: { results?: { error?: { message: string } }[] } | null;
  phases: Record<string, number> | null;
  completed_at: string | null;
}

export interface Snapshot {
  id: string;
  sandbox_id: string;
  snapshot_type: "full" | "disk";
  state: string;
  label: string | null;
  size_bytes: number | null;
  created_at: string;
}

export interface Stats {
  memory_current: number;
  cpu_usage_usec: number;
  network_tx_bytes: number;
  network_rx_bytes: number;
}

export interface FileInfo {
  path: string;
  path_base64?: string;
  name: string;
  file_type: string;
  resolved_type?: string;
  size_bytes: number;
  mode: number;
  modified_at?: string | null;
  owner_uid: number;
  owner?: string;
  symlink_target?: string | null;
}

export interface AuditRecord {
  sequence: number;
  kind: string;
  time: string | null;
  sandbox_id?: string;
  protocol?: string;
  host?: string;
  address?: string;
  port?: number;
  rule?: string;
  reason?: string;
  detail?: string;
  count?: number;
  method?: string;
  path?: string;
  refs?: string;
  remedy?: Destination;
}

export interface Approval {
  id: string;
  sandbox_id: string;
  state: string;
  summary: string;
  request: object | null;
  rule: Destination;
  note: string | null;
  created_at: string;
  expires_at: string;
}

export interface Destination {
  profile?: string;
  domain?: string;
  wildcard_domain?: string;
  ip?: string;
  cidr?: string;
  ports?: number[];
  access?: "read" | "write";
  methods?: string[];
  paths?: string[];
  push?: { repository: string; refs?: string[] };
}

export interface NetworkPolicy {
  egress: {
    default_action: "allow" | "deny" | "ask";
    allow?: Destination[];
    deny?: Destination[];
  };
  network_credential_rules?: CredentialRule[];
}

export interface Binding {
  header_name?: string;
  query_parameter?: string;
  value_format?: string;
  credential_name?: string;
  credential_reference_id?: string;
  placeholder_env?: string;
}

export interface CredentialRule {
  rule_id: string;
  destination: { exact_host: string; port?: number; path_prefix?: string };
  credential_header_bindings: Binding[];
}

export interface Template {
  name: string;
  description: string | null;
  variants: {
    reference: string;
    content_hash: string;
    built_at: string;
    artifact_size_bytes: number | null;
  }[];
  updated_at: string;
}

export interface Build {
  job_id: string;
  state: string;
  error: string | null;
  canceled: boolean;
  steps_run: number;
  steps_cached: number;
  created_at: string;
  completed_at: string | null;
}

export interface Credential {
  credential_reference_id: string;
  name: string;
  scope: string;
  sandbox_id: string | null;
  allowed_hosts: string[];
  rate_limit: { requests: number; per: string } | null;
  updated_at: string;
}

export interface Host {
  node_id: string;
  state: string;
  sandbox_count: number;
  runtime?: string;
  accelerator?: string;
  memory?: { total_mib: number; available_mib: number };
  disk?: { total_mib: number; free_mib: number };
}

export interface Pool {
  node_id: string;
  template: string | null;
  template_digest: string | null;
  shape: Shape;
  size: number;
  target: number;
  ready: number;
  hits?: number;
  misses?: number;
}

export interface Service {
  name: string;
  command: string[];
  state: string;
  ready: boolean;
  started_at: string | null;
  restarts: number;
  exit_code: number | null;
  oom_killed: boolean;
  error: string | null;
  health: { status: string; output: string } | null;
}

export interface Network {
  id: string;
  name: string;
  members: { sandbox_id: string; aliases: string[] }[];
  created_at: string;
}
