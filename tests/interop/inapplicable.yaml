# Checks of the conformance suite that cannot apply across eras, by run and scenario.
# test_conformance_server.py fails if one of these passes, or if any other check fails.

# The legacy suite applies whole to a modern server.
legacy-gateway-modern: {}

modern-gateway-legacy:
  # Scored scenarios.
  server-stateless:
    reason: >-
      A legacy server has no error -32021. It starts the call, is told that the client cannot answer
      its question, and decides for itself what to return.
    checks:
      - sep-2575-missing-capability-http-400
      - sep-2575-server-rejects-undeclared-capability
  input-required-result-basic-elicitation:
    reason: The scenario wants the key `user_name`, and a legacy server's question has no key.
    checks: [sep-2322-elicitation-incomplete]
  input-required-result-multiple-input-requests:
    reason: >-
      The scenario wants three questions in one round. A legacy server sends each as a request of its
      own, with nothing to say that more will follow.
    checks: [sep-2322-multiple-inputs-incomplete]
  input-required-result-ignore-extra-params:
    reason: >-
      The scenario answers before it is asked, by a key that a legacy server's question lacks. So the
      question is asked, which the suite counts as a warning.
    checks: [sep-2322-ignore-unexpected-params]

  # Unscored scenarios. The checks that the gateway answers by itself still apply.
  tasks-lifecycle:
    reason: &no-extension The tasks extension is modern, so the legacy fixture lacks the tools that use it.
    checks:
      - sep-2663-cancel-ack-empty-result
      - sep-2663-result-type-task-on-create
      - sep-2663-tasks-get-status-completed
      - sep-2663-tasks-get-status-failed
      - sep-2663-tasks-get-status-working
      - sep-2663-tool-error-uses-completed-status
      - tasks-cancel-terminal-idempotent-ack
  tasks-capability-negotiation:
    reason: *no-extension
    checks:
      - sep-2663-server-rejects-undeclared-client
      - tasks-extension-advertised
      - tasks-per-request-meta-opt-in
  tasks-wire-fields:
    reason: *no-extension
    checks:
      - tasks-no-early-ttl-expiry
      - tasks-no-related-task-meta-on-inlined-result
      - tasks-wire-field-renames
  tasks-request-state-removal:
    reason: *no-extension
    checks: [tasks-request-state-removal-setup]
  tasks-mrtr-input:
    reason: *no-extension
    checks:
      - sep-2663-tasks-get-status-input-required
      - tasks-mrtr-partial-fulfillment
      - tasks-mrtr-tasks-update-resumes
  tasks-request-headers:
    reason: *no-extension
    checks:
      - sep-2663-routing-headers-accepted-on-tasks-get
      - sep-2663-server-rejects-mismatched-mcp-name-on-tasks-get
  tasks-dispatch-and-envelope:
    reason: *no-extension
    checks:
      - sep-2663-durable-create-strong-consistency
      - tasks-immediate-result-shortcut
      - tasks-result-type-complete-on-non-task-responses
      - tasks-server-directed-creation-no-hint
  tasks-required-task-error:
    reason: *no-extension
    checks: [sep-2663-server-returns-missing-capability-when-required]
  tasks-mrtr-composition:
    reason: *no-extension
    checks: [sep-2663-mrtr-synchronous-before-task-creation]
