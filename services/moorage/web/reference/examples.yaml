# Commands and events by `type`, rules by `kind`, and other schemas by name. A test checks each.
commands:
  node: {id: oak, capacity: {cpu: 16, memory: 64Gi}, labels: {zone: east}}
  place:
    id: db
    resources: {cpu: 4, memory: 16Gi}
    tags: [db]
    rules: [{kind: anti_affinity, tag: db}]
  place_spec: {id: app, spec: "zk(3),NOTIN,NODE,zk", resources: {cpu: 500m, memory: 1Gi}}
  adopt: {id: mail, node: oak, resources: {cpu: 2, memory: 4Gi}}
  update: {id: db, priority: 10}
  tenant: {id: shop, weight: 2, quota: {cpu: 64, memory: 256Gi}}
  resize: {id: db, resources: {memory: 32Gi}}
  release: {id: db}
  stop: {id: db}
  start: {id: db}
  scale: {id: db, count: 3}
  forget: {id: mail}
  prune: {source: vmware, of: work, keep: [db, mail]}
  cordon: {node: oak}
  uncordon: {node: oak}
  remove_node: {node: oak}
  drain: {node: oak, dry_run: true}
  node_down: {node: [oak, elm]}
  check_fences: {}
  fence_failed: {node: oak, detail: The power switch did not answer.}
  move: {id: db, index: 0, to: elm}
  move_done: {move: 1}
  move_failed: {move: 1, detail: The connection was lost.}
  rebalance: {goal: balance, max_moves: 5, dry_run: true}
  check_failover: {scope: zone}
  configure: {policy: spread, headroom: {scope: node, failures: 1}}
  remove_pool: {pool: test}
  token:
    pool: moorage.access
    id: shop-ci
    role: member
    tenant: shop
    digest: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
  revoke_token: {pool: moorage.access, id: shop-ci}
  schedule: {id: nightly, workloads: [120, 45, 300], seconds: 1}
  heartbeat: {node: oak, agent: agent-1}
  start_failed: {id: db, generation: 1, detail: The image is missing.}
  exited: {id: db, generation: 1, status: 0}
  stopped: {id: db, node: oak, generation: 1}
  action_failed: {id: db, node: oak, action: resize, detail: The guest refused.}
  report: {node: oak, running: [{id: db, index: 0, generation: 1}]}
  found: {id: db, node: oak}
  observed: {id: db, generation: 1, resources: {memory: 16Gi}}
  usage: {members: [{id: db, index: 0, cpu: 0.4, memory: 3Gi}]}

rules:
  anti_affinity: {tag: db, scope: zone}
  affinity: {tag: cache, soft: true}
  cardinality: {tag: web, max: 2}
  spread: {tag: web, scope: zone, max_skew: 1}
  label: {key: zone, in: [east, west]}
  any: {of: [{kind: affinity, tag: cache}, {kind: label, key: disk, in: [ssd]}]}
  all: {of: [{kind: affinity, tag: cache}, {kind: anti_affinity, tag: db}]}

events:
  accepted: {id: oak, command: node}
  placed:
    <<: &member {id: db, index: 0, node: oak}
    tenant: default
    resources: &size {cpu: 4, memory: 17179869184}
    generation: 1
  resized: {<<: *member, resources: *size}
  pending:
    id: db
    count: 1
    reason: capacity
    detail: It needs 4 cpu; the most that any node has free is 1.
  rejected: {id: db, command: place, reason: conflict, detail: That id is in use.}
  released: *member
  removed: *member
  forgotten: *member
  retried: {id: db, detail: The node has no room for it.}
  violation: {id: db, index: 0, detail: Another member on oak has the tag db.}
  lost: *member
  evicted: *member
  move_started:
    <<: &move {id: db, index: 0, move: 1, from: oak, to: elm}
    cause: drain
    resources: *size
    tenant: default
    generation: 1
  moved: *move
  move_aborted: {<<: *move, detail: The connection was lost.}
  move_stalled: *move
  drained: {node: oak}
  drain_blocked: {node: oak, detail: No other node has room for db.}
  planned:
    goal: balance
    dry_run: true
    moves: [{id: db, index: 0, from: oak, to: elm}]
    count: 1
    cost: {moves: 1, <<: *size}
    before: {unevenness: 0.25, nodes_in_use: 1, violations: 0}
    after: {unevenness: 0, nodes_in_use: 2, violations: 0}
    part: 1
    parts: 1
  failover_checked: {scope: node, survives: true, domains: 2, failures: [], part: 1, parts: 1}
  scheduled:
    id: nightly
    makespan: 120
    flowtime: 120
    lower_bound: 120
    assignment: [0]
    tasks: [{task: 0, node: oak, start: 0, end: 120}]
    part: 1
    parts: 1
  unreachable: {node: oak}
  reachable: {node: oak}
  fence_requested: {node: oak}
  fence_failed: {node: oak, detail: The power switch did not answer.}
  contested: {node: oak, agent: agent-1, rival: agent-2}
  start_failed: {<<: *member, generation: 1, detail: The image is missing.}
  exited: {<<: *member, generation: 1, status: 0}
  observed: {<<: *member, resources: *size}
  reconciling: {node: oak, detail: Its agent has seen events that the pool has not.}
  reconciled: {}
  action_failed: {<<: *member, action: resize, detail: The guest refused.}
  drift: {<<: *member, kind: missing, detail: It does not run on oak.}

others:
  Problem: {detail: "The pool 'default' has no node 'ash'."}
  Maintained: {nodes: [oak, elm], at_once: 1, waves: 2}
  NodeSummary:
    id: oak
    state: open
    labels: {zone: east}
    taints: []
    capacity: {cpu: 16, memory: 68719476736}
    used: *size
    members: 1
    utilisation: 0.25
    drift: []
  RequestSummary:
    id: db
    tenant: default
    resources: *size
    count: 1
    running: 1
    waiting: 0
    stopped: 0
    priority: 0
    tags: [db]
    since: 1798905600.25
  Move: {<<: *move, cause: drain, state: moving, since: 1798905600.25}
