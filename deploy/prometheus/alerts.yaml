# Alerts for Trunkline. They expect its scrape job to be named `trunkline`.
# Test them with: promtool test rules alerts.test.yaml
groups:
  - name: trunkline
    rules:
      # A tool's series first appears at 1, a step that rate() cannot see. This sum exists from the start,
      # and its parts reset together.
      - record: server_outcome:trunkline_tool_calls:sum
        expr: sum without (method, tool) (trunkline_requests_total{method="tools/call", server!=""})

      - alert: TrunklineDown
        expr: up{job="trunkline"} == 0 or absent(up{job="trunkline"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A gateway cannot be scraped.
          description: Check the process, and that `admin.listen` can be reached from Prometheus.

      - alert: TrunklineServerDown
        # One series, so that a server which moves between these states stays in the alert.
        expr: sum without (state) (trunkline_server_state{state=~"failed|pending"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} is not connected."
          description: "`trunkline status` has the cause, and `trunkline doctor {{ $labels.server }}` the fix."

      - alert: TrunklineServerNeedsAuth
        # Where each user signs in for themselves, this state is no fault.
        expr: trunkline_server_state{state="needs-auth"} == 1 and ignoring (state) trunkline_server_requires_sign_in == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} wants a credential."
          description: Its token is missing, has expired or was revoked.

      - alert: TrunklineServerFlapping
        expr: sum without (cause) (increase(trunkline_reconnects_total{cause!="session_expired"}[15m])) > 10
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} keeps losing its connection."
          description: The log's `connection lost` lines have the causes.

      - alert: TrunklineInstancesRefused
        expr: increase(trunkline_instances_refused_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} has no room for more instances, and refuses calls."
          description: Add memory, shorten its `idleTimeout`, or raise its `maxInstances` if that is set.

      - alert: TrunklineInstancesEvicted
        expr: increase(trunkline_instances_evicted_total[15m]) > 0
        labels: { severity: info }
        annotations:
          summary: "A user of {{ $labels.server }} lost state to make room for another of their instances."
          description: The log's `an instance was ended to make room` lines have the users and the causes.

      - alert: TrunklineToolsMissing
        expr: |
          trunkline_server_tools < max_over_time(trunkline_server_tools[1h]) / 2
            and ignoring (state) trunkline_server_state{state="connected"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} has lost more than half its tools."
          description: Often its token has lost a scope. The log's `tool removed` lines name the tools.

      - alert: TrunklineCallsFailing
        expr: |
          sum without (outcome) (rate(server_outcome:trunkline_tool_calls:sum{outcome=~"error|unavailable|unknown_outcome"}[5m]))
            / sum without (outcome) (rate(server_outcome:trunkline_tool_calls:sum[5m])) > 0.1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "More than a tenth of the calls to {{ $labels.server }} fail."
          description: Tools' own errors and refusals by policy are not counted.

      - alert: TrunklineOutcomeUnknown
        expr: increase(server_outcome:trunkline_tool_calls:sum{outcome="unknown_outcome"}[15m]) > 0
        labels: { severity: info }
        annotations:
          summary: "A call to {{ $labels.server }} got no answer, and may have run."
          description: The log's `a call got no answer` lines have the causes.

      - alert: TrunklineSlow
        expr: histogram_quantile(0.99, rate(trunkline_overhead_seconds_bucket[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The gateway itself adds more than 100 ms to one call in a hundred.
          description: Check its CPU, and the store for large output.

      - alert: TrunklineRedisAway
        expr: trunkline_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A replica cannot use Redis, and refuses the calls that need it.
          description: The log's `Redis is unavailable` line has the cause.

      - alert: TrunklineReloadFailed
        expr: trunkline_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A reload failed, and the old configuration or a server's old version is still serving.
          description: "`trunkline status` shows the cause. A restart would lose what still serves."

      - alert: TrunklineAuthFailures
        expr: rate(trunkline_auth_failures_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than one request a second has no valid credential.
          description: A client may have a revoked key, or an issuer's keys may be out of reach.

      - alert: TrunklineAuditLosingLines
        expr: increase(trunkline_audit_lost_lines_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: The audit cannot be written.
          description: Calls are refused until it can. Check its disk, or whatever reads it.

      - alert: TrunklineLosingSpans
        expr: sum without (outcome) (rate(trunkline_spans_total{outcome!="exported"}[5m])) > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: Spans are not reaching the collector.
          description: Calls are not affected. The log has the cause.

      - alert: TrunklineOutOfDescriptors
        expr: process_open_fds{job="trunkline"} / process_max_fds > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The gateway has used four fifths of its file descriptors.
          description: Each connection takes one. Raise the limit, or add a replica.
