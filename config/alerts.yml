# Example alerts for rackd; docs/reference/metrics.md lists the metrics. RackdDown
# expects the scrape jobs' names to start with "rackd".
#
# Each process of a region reports the same racks and webhooks, hence max by.
groups:
  - name: rackd
    rules:
      - alert: RackdDown
        expr: up{job=~"rackd.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "rackd at {{ $labels.instance }} cannot be scraped"
      - alert: RackdShortOfDescriptors
        expr: process_open_fds / process_max_fds > 0.9 and on (job, instance) rackd_build_info
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "rackd at {{ $labels.instance }} has nearly all the files open that it may"
      - alert: RackdApiErrors
        expr: increase(rackd_api_requests_total{outcome="internal"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Requests to {{ $labels.instance }} fail inside rackd; its log says why"

  - name: rackd-rack
    rules:
      - alert: RackdRackNotReady
        expr: rackd_rack_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Rack {{ $labels.rack }} cannot boot machines; run rackctl doctor there"
      - alert: RackdLeasesNotStored
        expr: increase(rackd_lease_flush_failures_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Rack {{ $labels.rack }} cannot store leases, so it gives none"
      - alert: RackdLeasesSlow
        expr: histogram_quantile(0.9, rate(rackd_lease_flush_seconds_bucket[10m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The disk of rack {{ $labels.rack }} holds up its leases"
      - alert: RackdPoolLow
        expr: >
          rackd_pool_addresses{use="free"}
          / ignoring (use) sum without (use) (rackd_pool_addresses) < 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Less than a tenth of the pool of {{ $labels.subnet }} is free on rack {{ $labels.rack }}"
      - alert: RackdPoolExhausted
        expr: increase(rackd_dhcp_packets_total{outcome="pool_exhausted"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Machines get no address from rack {{ $labels.rack }}; run rackctl doctor"
      - alert: RackdTransfersStall
        expr: sum without (outcome) (increase(rackd_tftp_requests_total{outcome=~"stalled|busy|failed"}[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "Loaders do not get through from rack {{ $labels.rack }}; run rackctl why for a node"
      - alert: RackdImagesStuck
        expr: rackd_files_missing_bytes > 0 and changes(rackd_files_missing_bytes[15m]) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Images have stopped arriving at rack {{ $labels.rack }}"
      - alert: RackdOutboxFilling
        expr: rackd_outbox_facts > 500000
        labels: { severity: warning }
        annotations:
          summary: "The outbox of rack {{ $labels.rack }} is half full; a full one refuses new work"
      - alert: RackdRackDiskLow
        expr: rackd_disk_free_bytes < 2 ^ 30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Rack {{ $labels.rack }} has less than 1 GiB free"

  - name: rackd-region
    rules:
      - alert: RackdRegionNotReady
        expr: rackd_region_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The region at {{ $labels.instance }} cannot reach its database"
      - alert: RackdRackAway
        expr: max by (job, rack) (rackd_region_rack_connected) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Rack {{ $labels.rack }} is away from its region"
      - alert: RackdCertificateEnding
        expr: max by (job, rack) (rackd_region_rack_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: "Rack {{ $labels.rack }} must connect within 30 days, or join again"
      - alert: RackdNodesFailed
        expr: max by (job) (rackd_region_nodes{state="failed"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Nodes have failed; see rackctl node list --state failed"
      - alert: RackdRegionDiskLow
        expr: rackd_region_disk_free_bytes < 2 ^ 30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The region at {{ $labels.instance }} has less than 1 GiB free"
      - alert: RackdWebhookFailing
        expr: max by (job, webhook) (rackd_webhook_failing) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Webhook {{ $labels.webhook }} takes nothing; rackctl status says why"
      - alert: RackdWebhookLostEvents
        expr: max by (job, webhook) (increase(rackd_webhook_lost_events_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Webhook {{ $labels.webhook }} has fallen so far behind that it loses events"
