# Each alert is silent at the first time, and fires at the second.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a gateway that stays away, but not a restart
    interval: 1m
    input_series:
      - { series: 'up{job="trunkline"}', values: 1 0 1 1 0x10 }
    alert_rule_test:
      - { alertname: TrunklineDown, eval_time: 2m }
      - alertname: TrunklineDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: trunkline }
            exp_annotations:
              summary: A gateway cannot be scraped.
              description: Check the process, and that `admin.listen` can be reached from Prometheus.

  - name: a job that has no target at all
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x10 }
    alert_rule_test:
      - { alertname: TrunklineDown, eval_time: 1m }
      - alertname: TrunklineDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: trunkline }
            exp_annotations:
              summary: A gateway cannot be scraped.
              description: Check the process, and that `admin.listen` can be reached from Prometheus.

  - name: a server that moves between failed and pending, but not one that is disabled
    interval: 1m
    input_series:
      - { series: 'trunkline_server_state{server="files", state="failed"}', values: 1 1 0 1 0 1 1 }
      - { series: 'trunkline_server_state{server="files", state="pending"}', values: 0 0 1 0 1 0 0 }
      - { series: 'trunkline_server_state{server="old", state="disabled"}', values: 1x6 }
    alert_rule_test:
      - { alertname: TrunklineServerDown, eval_time: 4m }
      - alertname: TrunklineServerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, server: files }
            exp_annotations:
              summary: files is not connected.
              description: "`trunkline status` has the cause, and `trunkline doctor files` the fix."

  - name: a server that goes on wanting a credential, but not one to which users sign in
    interval: 1m
    input_series:
      - { series: 'trunkline_server_state{server="files", state="needs-auth"}', values: 1x20 }
      - { series: 'trunkline_server_requires_sign_in{server="files"}', values: 0x20 }
      - { series: 'trunkline_server_state{server="personal", state="needs-auth"}', values: 1x20 }
      - { series: 'trunkline_server_requires_sign_in{server="personal"}', values: 1x20 }
    alert_rule_test:
      - { alertname: TrunklineServerNeedsAuth, eval_time: 10m }
      - alertname: TrunklineServerNeedsAuth
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, server: files, state: needs-auth }
            exp_annotations:
              summary: files wants a credential.
              description: Its token is missing, has expired or was revoked.

  - name: a crash every minute, but not sessions that expire
    interval: 1m
    input_series:
      - { series: 'trunkline_reconnects_total{server="files", cause="closed"}', values: 0+1x20 }
      - { series: 'trunkline_reconnects_total{server="remote", cause="session_expired"}', values: 0+5x20 }
    alert_rule_test:
      - { alertname: TrunklineServerFlapping, eval_time: 5m }
      - alertname: TrunklineServerFlapping
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, server: files }
            exp_annotations:
              summary: files keeps losing its connection.
              description: The log's `connection lost` lines have the causes.

  - name: no room for an instance
    interval: 1m
    input_series:
      - { series: 'trunkline_instances_refused_total{server="files"}', values: 0x5 1x10 }
      - { series: 'trunkline_instances_evicted_total{server="files"}', values: 0x5 1x10 }
    alert_rule_test:
      - { alertname: TrunklineInstancesRefused, eval_time: 5m }
      - alertname: TrunklineInstancesRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, server: files }
            exp_annotations:
              summary: files has no room for more instances, and refuses calls.
              description: Add memory, shorten its `idleTimeout`, or raise its `maxInstances` if that is set.
      - { alertname: TrunklineInstancesEvicted, eval_time: 5m }
      - alertname: TrunklineInstancesEvicted
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: info, server: files }
            exp_annotations:
              summary: A user of files lost state to make room for another of their instances.
              description: The log's `an instance was ended to make room` lines have the users and the causes.

  - name: most tools gone, but not one of them, nor on a server that was disabled
    interval: 1m
    input_series:
      - { series: 'trunkline_server_tools{server="files"}', values: 20x4 3x10 }
      - { series: 'trunkline_server_tools{server="remote"}', values: 20x4 19x10 }
      - { series: 'trunkline_server_tools{server="old"}', values: 20x4 0x10 }
      - { series: 'trunkline_server_state{server="files", state="connected"}', values: 1x15 }
      - { series: 'trunkline_server_state{server="remote", state="connected"}', values: 1x15 }
      - { series: 'trunkline_server_state{server="old", state="connected"}', values: 1x4 0x10 }
    alert_rule_test:
      - { alertname: TrunklineToolsMissing, eval_time: 6m }
      - alertname: TrunklineToolsMissing
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, server: files }
            exp_annotations:
              summary: files has lost more than half its tools.
              description: Often its token has lost a scope. The log's `tool removed` lines name the tools.

  - name: calls that get no answer, but not tools' errors or denials
    interval: 1m
    input_series:
      - { series: 'trunkline_requests_total{server="files", method="tools/call", tool="read", outcome="ok"}', values: 0+8x20 }
      - { series: 'trunkline_requests_total{server="files", method="tools/call", tool="read", outcome="unavailable"}', values: 0+2x20 }
      - { series: 'trunkline_requests_total{server="remote", method="tools/call", tool="get", outcome="tool_error"}', values: 0+9x20 }
      - { series: 'trunkline_requests_total{server="remote", method="tools/call", tool="get", outcome="denied"}', values: 0+9x20 }
      - { series: 'trunkline_requests_total{server="remote", method="tools/call", tool="get", outcome="error"}', values: 0+1x20 }
    alert_rule_test:
      - { alertname: TrunklineCallsFailing, eval_time: 8m }
      - alertname: TrunklineCallsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, server: files }
            exp_annotations:
              summary: More than a tenth of the calls to files fail.
              description: Tools' own errors and refusals by policy are not counted.

  - name: a tool's very first call without an answer
    interval: 1m
    input_series:
      - { series: 'trunkline_requests_total{server="files", method="tools/call", tool="", outcome="unknown_outcome"}', values: 0x10 }
      - { series: 'trunkline_requests_total{server="files", method="tools/call", tool="write", outcome="unknown_outcome"}', values: _x5 1x5 }
    alert_rule_test:
      - { alertname: TrunklineOutcomeUnknown, eval_time: 4m }
      - alertname: TrunklineOutcomeUnknown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: info, server: files, outcome: unknown_outcome }
            exp_annotations:
              summary: A call to files got no answer, and may have run.
              description: The log's `a call got no answer` lines have the causes.

  - name: a gateway that turns slow
    interval: 1m
    input_series:
      - { series: 'trunkline_overhead_seconds_bucket{le="0.1"}', values: 0+100x20 2090+90x30 }
      - { series: 'trunkline_overhead_seconds_bucket{le="1"}', values: 0+100x51 }
      - { series: 'trunkline_overhead_seconds_bucket{le="+Inf"}', values: 0+100x51 }
    alert_rule_test:
      - { alertname: TrunklineSlow, eval_time: 20m }
      - alertname: TrunklineSlow
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The gateway itself adds more than 100 ms to one call in a hundred.
              description: Check its CPU, and the store for large output.

  - name: a Redis that stays away, but not one that restarts
    interval: 1m
    input_series:
      - { series: 'trunkline_store_up', values: 1 0 1 1 0x5 }
    alert_rule_test:
      - { alertname: TrunklineRedisAway, eval_time: 2m }
      - alertname: TrunklineRedisAway
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A replica cannot use Redis, and refuses the calls that need it.
              description: The log's `Redis is unavailable` line has the cause.

  - name: a configuration that stays broken, but not one that is mended at once
    interval: 1m
    input_series:
      - { series: 'trunkline_config_last_reload_successful', values: 1 0 1 1 0x10 }
    alert_rule_test:
      - { alertname: TrunklineReloadFailed, eval_time: 6m }
      - alertname: TrunklineReloadFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A reload failed, and the old configuration or a server's old version is still serving.
              description: "`trunkline status` shows the cause. A restart would lose what still serves."

  - name: a flood of bad credentials, but not a trickle
    interval: 1m
    input_series:
      - { series: 'trunkline_auth_failures_total', values: 0+5x20 300+200x20 }
    alert_rule_test:
      - { alertname: TrunklineAuthFailures, eval_time: 20m }
      - alertname: TrunklineAuthFailures
        eval_time: 38m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: More than one request a second has no valid credential.
              description: A client may have a revoked key, or an issuer's keys may be out of reach.

  - name: one lost audit line
    interval: 1m
    input_series:
      - { series: 'trunkline_audit_lost_lines_total', values: 0x5 1x5 }
    alert_rule_test:
      - { alertname: TrunklineAuditLosingLines, eval_time: 5m }
      - alertname: TrunklineAuditLosingLines
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The audit cannot be written.
              description: Calls are refused until it can. Check its disk, or whatever reads it.

  - name: spans that go on being lost
    interval: 1m
    input_series:
      - { series: 'trunkline_spans_total{outcome="exported"}', values: 0+9x45 }
      - { series: 'trunkline_spans_total{outcome="failed"}', values: 0x20 9+9x25 }
    alert_rule_test:
      - { alertname: TrunklineLosingSpans, eval_time: 20m }
      - alertname: TrunklineLosingSpans
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: info }
            exp_annotations:
              summary: Spans are not reaching the collector.
              description: Calls are not affected. The log has the cause.

  - name: descriptors running out
    interval: 1m
    input_series:
      - { series: 'process_open_fds{job="trunkline"}', values: 500x9 900x10 }
      - { series: 'process_max_fds{job="trunkline"}', values: 1000x20 }
    alert_rule_test:
      - { alertname: TrunklineOutOfDescriptors, eval_time: 9m }
      - alertname: TrunklineOutOfDescriptors
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: trunkline }
            exp_annotations:
              summary: The gateway has used four fifths of its file descriptors.
              description: Each connection takes one. Raise the limit, or add a replica.
