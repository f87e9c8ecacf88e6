// What the console reads of the region's answers. `src/api` and
// `src/region/console` define them.

declare namespace Api {
  type Time = string;
  type Role = "viewer" | "operator" | "admin";
  type State =
    "declared" | "new" | "rejected" | "ready" | "deploying" | "deployed" | "releasing" | "rescue" | "failed";
  type Verdict = "healthy" | "booting" | "stopped";
  type Destroys = Record<string, string[]>;
  type Page<T> = { items: T[]; next: string | null };
  type Changed<T> = { result: T; racks_away: string[]; racks_full: string[] };
  type Problem = { path: string[]; message: string; fix: string };
  type Session = { actor: string; role: Role; version: string };

  /** What a row of the list and a whole node have in common. */
  interface Basics {
    id: string;
    version: string;
    name: string;
    state: State;
    cause: string | null;
    macs: string[];
    ip: string | null;
    role: string | null;
    rack: string | null;
    zone: string | null;
    cluster: string | null;
    tags: string[];
    owner: "file" | "commands";
    protected: boolean;
    enlisted: Time | null;
    profile: string | null;
  }

  interface Row extends Basics {
    warnings: number;
    hardware: {
      vendor: string | null;
      product: string | null;
      serial: string | null;
      threads: number;
      memory_bytes: number;
      disks: number;
    } | null;
  }

  type Cursor = { epoch: string; revision: number; after: string | null; event: number };
  type Changes = { cursor: Cursor; anew: boolean; removed: string[]; nodes: Row[]; now: Time };

  interface Node extends Basics {
    fixed_ip: boolean;
    nic: Record<string, { ip: string; macs: string[]; bond?: string; vlan?: number }>;
    peer?: string;
    cluster_role: string | null;
    power_driver: string | null;
    vm: Vm | null;
    inventory: Inventory | null;
    deployment: { profile: string; started: Time; evidence: string | null; warnings: string[] } | null;
    grant: { destroys: string[]; expires: Time; attempts: number } | null;
    erase_aborted: boolean;
    conflicts: string[];
  }

  type Vm = { host: string; cpus: number; memory: string; disks: string[] };

  interface Inventory {
    arch: string;
    firmware: string;
    secure_boot: boolean;
    cpu: { model: string; sockets: number; cores: number; threads: number };
    memory_bytes: number;
    disks: Disk[];
    nics: Nic[];
    system: { vendor: string | null; product: string | null; serial: string | null; uuid: string | null };
  }

  interface Disk {
    path: string;
    model: string | null;
    serial: string | null;
    size_bytes: number;
    rotational: boolean;
    removable: boolean;
    bootable: boolean;
    blank: boolean;
  }

  interface Nic {
    mac: string;
    name: string;
    driver: string | null;
    link: boolean;
    speed_mbps: number | null;
    usb: boolean;
  }

  type Moment = { time: Time; stage: string; mac: string; detail: string; fault: boolean };

  interface Why {
    rack: string;
    verdict: Verdict;
    stage: string;
    code: string;
    cause: string;
    inferred: boolean;
    advice: string;
    timeline: Moment[];
  }

  type PowerReport = { name: string; power: string; changed: boolean; error: string | null };
  type Transfer = { files: number; total_bytes: number; received_bytes: number };

  interface Rack {
    name: string;
    connected: boolean;
    certificate_expires: Time | null;
    last_seen: Time | null;
    version: string | null;
    backlog: number;
    transfer: Transfer;
  }

  interface Status {
    version: string;
    region: { revision: number; nodes: Partial<Record<State, number>>; racks: Rack[] };
  }

  type Pool = { size: number; leased: number; declined: number; reserved: number; free: number };

  interface BootGroup {
    stage: string;
    verdict: Verdict;
    code: string;
    machines: number;
    examples: { mac: string; node: string | null }[];
    cause: string;
  }

  interface Overview {
    rack: string;
    error: string | null;
    pools: Record<string, Pool>;
    boots: BootGroup[];
    images: Record<string, Transfer>;
  }

  type Finding = { rack: string; check: string; severity: string; message: string; fix: string | null };

  interface Site {
    domain: string | null;
    subnets: Record<string, { racks: string[] }>;
    profiles: Record<string, { image: string | Record<string, string> }>;
  }

  type Blob = { sha256: string; size: number };

  interface Image {
    version: string;
    name: string;
    arch: string | null;
    secret: boolean;
    kind: "kernel" | "disk" | "files";
    kernel?: Blob;
    initrds?: Blob[];
    index?: Blob;
    data?: Blob;
    files: Record<string, Blob>;
  }

  interface Stage {
    roles: string[];
    state: string;
    ready: string[];
    release: string[];
    checks: { check: string; node: string | null; ip: string | null; error: string | null }[];
  }

  interface Member {
    version: string;
    name: string;
    cluster_role: string;
    state: State;
    ip: string | null;
    vm: Vm | null;
    ready: boolean;
    released: boolean;
  }

  interface Cluster {
    name: string;
    state: string;
    domain: string | null;
    api_vip: string | null;
    ingress_vip: string | null;
    tags: string[];
    stages: Stage[];
    nodes: Member[];
    problems: string[];
    warnings: string[];
  }

  /** An event, or an entry of the audit log. */
  interface Entry {
    id: number;
    time: Time;
    kind: string;
    actor: string;
    via?: string | null;
    node: string | null;
    message: string;
  }
}
