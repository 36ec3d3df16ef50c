"""Usage: export.py http|grpc

Sends 1,200 log records through the OpenTelemetry SDK, which takes its settings from the environment."""

import importlib
import sys
import time

from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor

exporter = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{sys.argv[1]}._log_exporter").OTLPLogExporter()
provider = LoggerProvider()
provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
logger = provider.get_logger("proxy")
for number in range(1200):
    attributes = {
        "http.request.method": "GET",
        "url.full": f"https://pypi.org/simple/?page={number}",
        "http.response.status_code": 200,
    }
    logger.emit(timestamp=time.time_ns(), body="request", attributes=attributes)
provider.shutdown()
