# Prometheus alert rules for vLLM with the overlay. docs/monitoring.md describes the series.
groups:
  - name: vllm-overlay
    rules:
      - alert: VllmEngineStuck
        expr: vllm:overlay_engine_stuck == 1
        labels: {severity: critical}
        annotations:
          summary: "An engine of {{ $labels.instance }} makes no progress. Its log has the stacks."

      # It may have been restarted, or have moved again, before anybody looked.
      - alert: VllmEngineFroze
        expr: sum without (kind) (increase(vllm:overlay_freezes_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "An engine of {{ $labels.instance }} was stuck in the last 15 minutes."

      # Once a scrape fails, the server's own series are gone.
      - alert: VllmServerDown
        expr: up == 0 and on (job, instance) last_over_time(vllm:overlay_info[1h])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped answering. Give its log to vllm-overlay explain."

      - alert: VllmEngineRestarted
        expr: increase(vllm:overlay_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} restarted an engine ({{ $labels.cause }}). Its report has the cause."

      # It stays slower until the server is restarted.
      - alert: VllmEngineDegraded
        expr: vllm:overlay_engine_degraded == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "An engine of {{ $labels.instance }} kept dying, and now runs with {{ $labels.measure }}."

      # After a takeover, the next standby needs as long as an engine's start.
      - alert: VllmStandbyMissing
        expr: vllm:overlay_standby_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no standby engine, so a crash means a whole restart. Its log says why."

      - alert: VllmEngineRecovered
        expr: increase(vllm:overlay_recoveries_total{cause!="nan"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} replayed its requests after a fault ({{ $labels.cause }})."

      # No client was sent a wrong token, but NaN that keeps coming points to the weights, a kernel or the card.
      - alert: VllmNanLogits
        expr: increase(vllm:overlay_recoveries_total{cause="nan"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The model on {{ $labels.instance }} computed NaN, and the request was recomputed or ended."

      - alert: VllmRequestsContained
        expr: increase(vllm:overlay_requests_total{outcome="contained"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "On {{ $labels.instance }}, {{ $labels.patch }} ended a request in an error."

      - alert: VllmRequestsRefused
        expr: increase(vllm:overlay_requests_total{outcome="refused"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "On {{ $labels.instance }}, {{ $labels.patch }} refused a request."

      - alert: VllmRequestsWouldBeRefused
        expr: increase(vllm:overlay_requests_total{outcome="observed"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "On {{ $labels.instance }}, {{ $labels.patch }} would have refused a request. The log says why."

      - alert: VllmPatchBroken
        expr: vllm:overlay_patch_info{state=~"unrecognised|failed"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.patch }} is {{ $labels.state }} on {{ $labels.instance }}: {{ $labels.reason }}"

      # Such as after a change of image. The wait lets a new engine answer.
      - alert: VllmOverlayMissing
        expr: group by (job, instance) (vllm:num_requests_running) unless on (job, instance) vllm:overlay_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs vLLM without the overlay."
