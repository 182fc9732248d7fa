# For `promtool test rules`. Server a is in trouble; server b is healthy, and must raise nothing.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="vllm", instance="a"}', values: 1x30 0x10}
      - {series: 'vllm:overlay_info{job="vllm", instance="a"}', values: 1x30 stale}
      - {series: 'vllm:overlay_engine_stuck{job="vllm", instance="a"}', values: 0x4 1x2 0x20 stale}
      - {series: 'vllm:overlay_freezes_total{job="vllm", instance="a", kind="blocked"}', values: 0x4 1x25 stale}
      - {series: 'vllm:overlay_recoveries_total{job="vllm", instance="a", cause="worker"}', values: 0x4 1x25 stale}
      - {series: 'vllm:overlay_recoveries_total{job="vllm", instance="a", cause="nan"}', values: 0x4 1x25 stale}
      - series: 'vllm:overlay_requests_total{job="vllm", instance="a", patch="p", outcome="contained"}'
        values: 0x4 1x25 stale
      - series: 'vllm:overlay_patch_info{job="vllm", instance="a", patch="p", state="failed", reason="why"}'
        values: 1x9 0x20 stale
      - {series: 'vllm:overlay_restarts_total{job="vllm", instance="a", cause="crash"}', values: 0x4 1x25 stale}
      - {series: 'vllm:overlay_engine_degraded{job="vllm", instance="a", measure="m"}', values: 1x9 0x20 stale}
      - {series: 'vllm:overlay_standby_ready{job="vllm", instance="a"}', values: 0x18 1x10 stale}
      - series: 'vllm:overlay_requests_total{job="vllm", instance="a", patch="p", outcome="refused"}'
        values: 0x4 1x25 stale
      - series: 'vllm:overlay_requests_total{job="vllm", instance="a", patch="p", outcome="observed"}'
        values: 0x4 1x25 stale
      # A search for a culprit turns speculation off for a short while.
      - {series: 'vllm:overlay_engine_degraded{job="vllm", instance="b", measure="m"}', values: 0x4 1x2 0x30}
      - {series: 'up{job="vllm", instance="b"}', values: 1x40}
      - {series: 'vllm:num_requests_running{job="vllm", instance="b"}', values: 3x40}
      - {series: 'vllm:overlay_info{job="vllm", instance="b"}', values: _x2 1x38}
      - {series: 'vllm:overlay_engine_stuck{job="vllm", instance="b"}', values: 0x40}
      - {series: 'vllm:overlay_freezes_total{job="vllm", instance="b", kind="blocked"}', values: 0x40}
      - {series: 'vllm:overlay_recoveries_total{job="vllm", instance="b", cause="worker"}', values: 0x40}
      - {series: 'vllm:overlay_requests_total{job="vllm", instance="b", patch="p", outcome="refused"}', values: 0x40}
      - {series: 'vllm:overlay_standby_ready{job="vllm", instance="b"}', values: 0x3 1x9 0x5 1x20}
      - {series: 'vllm:overlay_patch_info{job="vllm", instance="b", patch="p", state="off"}', values: 1x40}
      - {series: 'vllm:num_requests_running{job="vllm", instance="stock"}', values: _x25 0x15}
      - {series: 'up{job="another", instance="no vLLM"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="VllmEngineStuck", instance="a"}', value: 1}
          - {labels: '{alertname="VllmEngineFroze", instance="a"}', value: 1}
          - {labels: '{alertname="VllmEngineRestarted", instance="a"}', value: 1}
          - {labels: '{alertname="VllmEngineDegraded", instance="a"}', value: 1}
          - {labels: '{alertname="VllmEngineRecovered", instance="a"}', value: 1}
          - {labels: '{alertname="VllmNanLogits", instance="a"}', value: 1}
          - {labels: '{alertname="VllmRequestsContained", instance="a"}', value: 1}
          - {labels: '{alertname="VllmPatchBroken", instance="a"}', value: 1}
          - {labels: '{alertname="VllmRequestsRefused", instance="a"}', value: 1}
          - {labels: '{alertname="VllmRequestsWouldBeRefused", instance="a"}', value: 1}
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="VllmStandbyMissing"})
        eval_time: 17m
        exp_samples:
          - {labels: '{instance="a"}', value: 1}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 24m
        exp_samples: []
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="VllmServerDown", instance="a"}', value: 1}
          - {labels: '{alertname="VllmOverlayMissing", instance="stock"}', value: 1}
