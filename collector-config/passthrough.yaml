# Receives OTLP and hands all of it, unchanged, to your backend. For alerts, use collector.yaml.
#
#   TOKENCAST_BACKEND=https://otlp.example.com otelcol-contrib --config passthrough.yaml

receivers:
  otlp:
    protocols:
      # Spans that hold prompts are large, and a batch over the limit is lost whole.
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
  otlp_http:
    endpoint: ${env:TOKENCAST_BACKEND:-http://127.0.0.1:14318}
    # headers:
    #   authorization: Bearer ${env:BACKEND_TOKEN}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_http]}
    metrics: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_http]}
    logs: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_http]}
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:TOKENCAST_HOST:-127.0.0.1}
                port: ${env:TOKENCAST_TELEMETRY_PORT:-8888}
