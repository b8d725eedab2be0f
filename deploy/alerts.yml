# Alert rules for a Perdure stack that Prometheus scrapes as the job "perdure". docs/http.md has the scrape settings.
groups:
  - name: perdure
    rules:
      - alert: PerdureDown
        expr: up{job="perdure"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Perdure on {{ $labels.instance }} cannot be scraped
          description: The stack is down, its transport keeps failing, or the token changed. Run `perdure status`.

      - alert: PerdureWorkerDown
        expr: perdure_worker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.worker }} worker does not stay up
          description: Open turns are kept and wait for it. Run `perdure logs {{ $labels.worker }}`.

      - alert: PerdureLoopSilent
        expr: perdure_loop_answering == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The loop does not answer, so no turn makes progress
          description: Run `perdure logs loop`, and look at the host's load and disk.

      - alert: PerdureWorkerRestarting
        expr: increase(perdure_worker_restarts_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.worker }} worker restarted more than five times in 15 minutes
          description: No work is lost, but something is killing it. `perdure logs` names the signal of each death.

      - alert: PerdureTurnsFailing
        expr: |
          sum without (outcome) (increase(perdure_turns_total{outcome="failed"}[15m])) >= 3
          and
          sum without (outcome) (increase(perdure_turns_total{outcome="failed"}[15m]))
            > 0.25 * sum without (outcome) (increase(perdure_turns_total[15m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than a quarter of turns fail
          description: Most often the model's key, quota or server. Run `perdure doctor`.

      - alert: PerdureTurnStuck
        expr: perdure_oldest_running_turn_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: A turn has run for {{ $value | humanizeDuration }} without waiting
          description: Run `perdure status` to see what it is doing, and `perdure cancel ID` to stop it.

      # A turn does not count as waiting while it tries again.
      - alert: PerdureModelOutage
        expr: max_over_time(perdure_longest_wait_seconds{awaits="model"}[10m]) > 900
        labels: {severity: warning}
        annotations:
          summary: A turn has waited {{ $value | humanizeDuration }} for its model
          description: It fails after `limits.patience_s`. `perdure status` shows what the server said.

      - alert: PerdureKeyMissing
        expr: perdure_longest_wait_seconds{awaits="key"} > 120
        labels: {severity: critical}
        annotations:
          summary: A turn has waited {{ $value | humanizeDuration }} for a model's key
          description: It waits until the key is given. `perdure status` says which, and how.

      - alert: PerdureLoginMissing
        expr: perdure_longest_wait_seconds{awaits="login"} > 120
        labels: {severity: critical}
        annotations:
          summary: A turn has waited {{ $value | humanizeDuration }} for a login to an MCP server
          description: It waits until you run `perdure mcp login`. `perdure status` names the server.

      # The question of a detached turn stays open for days, and counts only in its last hour.
      - alert: PerdurePermissionWaiting
        expr: perdure_open_questions > 0 and perdure_question_expiry_seconds < 3600
        for: 3m
        labels: {severity: info}
        annotations:
          summary: A turn is waiting for a permission
          description: Answer it in the console (`perdure web`) before it expires.

      - alert: PerdureRoutineStopped
        expr: perdure_routine_stopped == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The routine {{ $labels.routine }} starts no runs
          description: Its file is broken, it has reached a limit for the day, or it paused itself. `perdure routine show` says which.

      - alert: PerdureRoutineFailing
        expr: perdure_routine_failures > 0 and perdure_routine_stopped == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The last run of {{ $labels.routine }} failed
          description: Five failures in a row pause it. `perdure routine runs` has the reasons.

      - alert: PerdureDeliveriesPilingUp
        expr: perdure_routine_queued > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} deliveries wait for {{ $labels.routine }}"
          description: From 5,000 on, more are refused. See what its open runs wait for, or raise `parallel` in its file.

      - alert: PerdureChannelFailing
        expr: perdure_channel_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The channel {{ $labels.channel }} is failing
          description: Its messages are kept. `perdure channel list` gives the reason and the backlog.

      - alert: PerdureSlowSyncs
        expr: histogram_quantile(0.99, rate(perdure_sync_seconds_bucket[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Syncs of the session logs take {{ $value | humanizeDuration }}
          description: Every turn waits for them. Look at the disk that holds Perdure's home.

      - alert: PerdureSpendingFast
        expr: increase(perdure_cost_usd_total[1h]) > 20
        labels: {severity: warning}
        annotations:
          summary: ${{ $value | printf "%.0f" }} was spent on models in the last hour
          description: Run `perdure usage` to find the session. `limits.day_usd` sets a hard limit.

      - alert: PerdureConnectionsNearLimit
        expr: perdure_http_connections / perdure_http_connections_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than 90% of the HTTP connections are in use
          description: Further ones get 503. Raise `http.max_connections`; no restart is needed.
