# For `promtool test rules`.
rule_files: [../../config/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a site that comes close to each alert sets off none
    interval: 1m
    input_series:
      - { series: 'up{job="rackd", instance="g"}', values: 1x40 }
      - { series: 'up{job="other", instance="o"}', values: 0x40 }
      - { series: 'rackd_build_info{job="rackd", instance="g", version="1"}', values: 1x40 }
      - { series: 'process_open_fds{job="rackd", instance="g"}', values: 800x40 }
      - { series: 'process_max_fds{job="rackd", instance="g"}', values: 1000x40 }
      - { series: 'process_open_fds{job="other", instance="o"}', values: 1000x40 }
      - { series: 'process_max_fds{job="other", instance="o"}', values: 1000x40 }
      - { series: 'rackd_api_requests_total{job="rackd", instance="g", outcome="internal"}', values: 3x40 }
      - { series: 'rackd_api_requests_total{job="rackd", instance="g", outcome="not_found"}', values: 0+9x40 }
      - { series: 'rackd_rack_ready{job="rackd", instance="r", rack="dc0"}', values: 1x38 0 0 }
      - { series: 'rackd_lease_flush_failures_total{job="rackd", instance="r", rack="dc0"}', values: 2x40 }
      - { series: 'rackd_lease_flush_seconds_bucket{job="rackd", instance="r", rack="dc0", le="0.25"}', values: 0+95x40 }
      - { series: 'rackd_lease_flush_seconds_bucket{job="rackd", instance="r", rack="dc0", le="1.0"}', values: 0+100x40 }
      - { series: 'rackd_lease_flush_seconds_bucket{job="rackd", instance="r", rack="dc0", le="+Inf"}', values: 0+100x40 }
      - { series: 'rackd_pool_addresses{job="rackd", instance="r", rack="dc0", subnet="admin", use="free"}', values: 11x40 }
      - { series: 'rackd_pool_addresses{job="rackd", instance="r", rack="dc0", subnet="admin", use="leased"}', values: 89x40 }
      - { series: 'rackd_dhcp_packets_total{job="rackd", instance="r", rack="dc0", outcome="pool_exhausted"}', values: 7x40 }
      - { series: 'rackd_tftp_requests_total{job="rackd", instance="r", rack="dc0", outcome="stalled"}', values: 0x35 1x4 }
      - { series: 'rackd_tftp_requests_total{job="rackd", instance="r", rack="dc0", outcome="size_probe"}', values: 0+50x40 }
      - { series: 'rackd_files_missing_bytes{job="rackd", instance="r", rack="dc0"}', values: 9000-100x40 }
      - { series: 'rackd_outbox_facts{job="rackd", instance="r", rack="dc0"}', values: 0+100x40 }
      - { series: 'rackd_disk_free_bytes{job="rackd", instance="r", rack="dc0"}', values: 2000000000x40 }
      - { series: 'rackd_region_ready{job="rackd", instance="g"}', values: 1x40 }
      - { series: 'rackd_region_rack_connected{job="rackd", instance="g", rack="dc0"}', values: 0x40 }
      - { series: 'rackd_region_rack_connected{job="rackd", instance="h", rack="dc0"}', values: 1x40 }
      - { series: 'rackd_region_rack_certificate_expiry_timestamp_seconds{job="rackd", instance="g", rack="dc0"}', values: 2700000x40 }
      - { series: 'rackd_region_nodes{job="rackd", instance="g", state="failed"}', values: 0x30 1x9 }
      - { series: 'rackd_region_nodes{job="rackd", instance="g", state="ready"}', values: 5x40 }
      - { series: 'rackd_region_disk_free_bytes{job="rackd", instance="g"}', values: 2000000000x40 }
      - { series: 'rackd_webhook_failing{job="rackd", instance="g", webhook="cmdb"}', values: 0x30 1x9 }
      - { series: 'rackd_webhook_lost_events_total{job="rackd", instance="g", webhook="cmdb"}', values: 4x40 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: []

  - name: each trouble sets off its alert once
    interval: 1m
    input_series:
      - { series: 'up{job="rackd", instance="g"}', values: 0x40 }
      - { series: 'rackd_build_info{job="rackd", instance="g", version="1"}', values: 1x40 }
      - { series: 'process_open_fds{job="rackd", instance="g"}', values: 950x40 }
      - { series: 'process_max_fds{job="rackd", instance="g"}', values: 1000x40 }
      - { series: 'rackd_api_requests_total{job="rackd", instance="g", outcome="internal"}', values: 0+1x40 }
      - { series: 'rackd_rack_ready{job="rackd", instance="r", rack="dc0"}', values: 0x40 }
      - { series: 'rackd_lease_flush_failures_total{job="rackd", instance="r", rack="dc0"}', values: 0+1x40 }
      - { series: 'rackd_lease_flush_seconds_bucket{job="rackd", instance="r", rack="dc0", le="0.25"}', values: 0+50x40 }
      - { series: 'rackd_lease_flush_seconds_bucket{job="rackd", instance="r", rack="dc0", le="1.0"}', values: 0+100x40 }
      - { series: 'rackd_lease_flush_seconds_bucket{job="rackd", instance="r", rack="dc0", le="+Inf"}', values: 0+100x40 }
      - { series: 'rackd_pool_addresses{job="rackd", instance="r", rack="dc0", subnet="admin", use="free"}', values: 9x40 }
      - { series: 'rackd_pool_addresses{job="rackd", instance="r", rack="dc0", subnet="admin", use="leased"}', values: 91x40 }
      - { series: 'rackd_dhcp_packets_total{job="rackd", instance="r", rack="dc0", outcome="pool_exhausted"}', values: 0+1x40 }
      - { series: 'rackd_tftp_requests_total{job="rackd", instance="r", rack="dc0", outcome="stalled"}', values: 0+1x40 }
      - { series: 'rackd_files_missing_bytes{job="rackd", instance="r", rack="dc0"}', values: 9000x40 }
      - { series: 'rackd_outbox_facts{job="rackd", instance="r", rack="dc0"}', values: 600000x40 }
      - { series: 'rackd_disk_free_bytes{job="rackd", instance="r", rack="dc0"}', values: 1000000000x40 }
      - { series: 'rackd_region_ready{job="rackd", instance="g"}', values: 0x40 }
      - { series: 'rackd_region_rack_connected{job="rackd", instance="g", rack="dc0"}', values: 0x40 }
      - { series: 'rackd_region_rack_connected{job="rackd", instance="h", rack="dc0"}', values: 0x40 }
      - { series: 'rackd_region_rack_certificate_expiry_timestamp_seconds{job="rackd", instance="g", rack="dc0"}', values: 2500000x40 }
      - { series: 'rackd_region_nodes{job="rackd", instance="g", state="failed"}', values: 1x40 }
      - { series: 'rackd_region_disk_free_bytes{job="rackd", instance="g"}', values: 1000000000x40 }
      - { series: 'rackd_webhook_failing{job="rackd", instance="g", webhook="cmdb"}', values: 1x40 }
      - { series: 'rackd_webhook_lost_events_total{job="rackd", instance="g", webhook="cmdb"}', values: 0+1x40 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="RackdDown"}', value: 1 }
          - { labels: '{alertname="RackdShortOfDescriptors"}', value: 1 }
          - { labels: '{alertname="RackdApiErrors"}', value: 1 }
          - { labels: '{alertname="RackdRackNotReady"}', value: 1 }
          - { labels: '{alertname="RackdLeasesNotStored"}', value: 1 }
          - { labels: '{alertname="RackdLeasesSlow"}', value: 1 }
          - { labels: '{alertname="RackdPoolLow"}', value: 1 }
          - { labels: '{alertname="RackdPoolExhausted"}', value: 1 }
          - { labels: '{alertname="RackdTransfersStall"}', value: 1 }
          - { labels: '{alertname="RackdImagesStuck"}', value: 1 }
          - { labels: '{alertname="RackdOutboxFilling"}', value: 1 }
          - { labels: '{alertname="RackdRackDiskLow"}', value: 1 }
          - { labels: '{alertname="RackdRegionNotReady"}', value: 1 }
          - { labels: '{alertname="RackdRackAway"}', value: 1 }
          - { labels: '{alertname="RackdCertificateEnding"}', value: 1 }
          - { labels: '{alertname="RackdNodesFailed"}', value: 1 }
          - { labels: '{alertname="RackdRegionDiskLow"}', value: 1 }
          - { labels: '{alertname="RackdWebhookFailing"}', value: 1 }
          - { labels: '{alertname="RackdWebhookLostEvents"}', value: 1 }
    alert_rule_test:
      - alertname: RackdPoolLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, job: rackd, instance: r, rack: dc0, subnet: admin }
            exp_annotations:
              summary: Less than a tenth of the pool of admin is free on rack dc0
