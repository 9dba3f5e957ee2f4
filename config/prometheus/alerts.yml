# Alert rules for one cluster or one node, scraped as the job "space". See docs/monitoring.md.
groups:
  - name: space-cluster
    rules:
      - alert: SpaceNodeLost
        expr: max(space_cluster_nodes{state="lost"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Nodes have lost their lease, and their sessions go back to their last snapshot.
          description: "'space-admin nodes' names them. Bring each back, or 'space-admin forget' it."

      - alert: SpaceNodeHasNoLease
        expr: space_cluster_has_lease == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no lease, so its sandboxes are frozen."
          description: It cannot reach PostgreSQL. Its log has the cause.

      - alert: SpaceNoLeader
        expr: max(space_cluster_is_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node is the leader, so tenants with a quota get no new sessions.
          description: Check PostgreSQL, and that every node is scraped.

      - alert: SpaceNodesCannotReachEachOther
        expr: >-
          space_cluster_peers
          < sum without (state) (space_cluster_nodes{state!="lost"}) - 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not reach every node that has a lease."
          description: Check the network, and each node's cluster.address and certificate.

      - alert: SpaceBucketFailing
        expr: increase(space_bucket_failures_total[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Requests from {{ $labels.instance }} to the bucket keep failing."
          description: Snapshots are not uploaded, so a lost node would cost more. See 'space doctor'.

      - alert: SpaceNodeLeftDraining
        expr: max(space_cluster_nodes{state="draining"}) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: A node has taken no sessions for six hours.
          description: "'space-admin undrain' opens it."

  - name: space-node
    rules:
      - alert: SpaceNodeDown
        expr: up{job="space"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."
          description: Check spaced, and its metrics.listen.

      - alert: SpaceDiskLow
        expr: >-
          space_storage_bytes{kind="free"} < 2^30
          and ignoring (kind) space_storage_bytes{kind="used"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The pool of {{ $labels.instance }} has {{ $value | humanize1024 }}B left."
          description: Writes in sandboxes will fail. Free the host's disk, or remove sessions.

      - alert: SpaceActorsKeepDying
        expr: increase(space_actor_restarts_total[10m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} actors keep restarting on {{ $labels.instance }}."
          description: Its log has each cause.

      - alert: SpaceAuditRecordsLost
        expr: increase(space_audit_dropped_total{cause="lost"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not write audit records."
          description: Check its disk, or in a cluster PostgreSQL.
