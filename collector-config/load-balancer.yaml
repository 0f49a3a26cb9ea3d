# UNTESTED: the test Collector is built without load_balancing.
#
# The first tier of a fleet. It sends all spans of a trace to one Collector of the second tier, so that
# tail sampling sees the whole trace. The second tier runs collector.yaml, and Prometheus scrapes each of them.
#
#   TOKENCAST_HOST=0.0.0.0 TOKENCAST_SECOND_TIER=collectors.internal otelcol-contrib --config load-balancer.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:TOKENCAST_HOST:-127.0.0.1}:${env:TOKENCAST_GRPC_PORT:-4317}
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:TOKENCAST_HOST:-127.0.0.1}:${env:TOKENCAST_HTTP_PORT:-4318}
        max_request_body_size: 67108864

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

exporters:
  load_balancing:
    routing_key: traceID
    resolver:
      dns:
        # A name with one address for each Collector, such as a headless Kubernetes service.
        hostname: ${env:TOKENCAST_SECOND_TIER}
        port: "4317"
    protocol:
      otlp:
        tls:
          insecure: true

service:
  pipelines:
    # No sampler here: the second tier must count every span.
    traces: {receivers: [otlp], processors: [memory_limiter], exporters: [load_balancing]}
