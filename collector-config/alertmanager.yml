# Pages go to one receiver and warnings to another. Put your pager and your chat in place of the webhooks.
route:
  receiver: warnings
  group_by: [alertname, service]
  # Short, because the run is spending in the meantime.
  group_wait: 5s
  group_interval: 1m
  repeat_interval: 4h
  routes:
    - matchers: ['severity="page"']
      receiver: pager
      repeat_interval: 1h

inhibit_rules:
  - source_matchers: ['alertname="TokenCastManyRunsStuck"']
    target_matchers: ['alertname="TokenCastRunStuck"']
    equal: [service]
  - source_matchers: ['alertname="TokenCastOverBudget"']
    target_matchers: ['alertname="TokenCastForecastOverBudget"']
    equal: [service]

receivers:
  - name: pager
    webhook_configs:
      - url: http://127.0.0.1:5001/page
  - name: warnings
    webhook_configs:
      - url: http://127.0.0.1:5001/warning
