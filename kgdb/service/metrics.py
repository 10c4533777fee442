"""Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class ServiceMetrics:
    """The metrics of one service instance, in a registry of its own."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "kgdb_requests", "Completed requests", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "kgdb_request_seconds", "Request latency", ["route"], registry=registry
        )
        self.batch_queries = Histogram(
            "kgdb_batch_queries",
            "Queries per model batch",
            buckets=[1, 2, 4, 8, 16, 32, 64, 128],
            registry=registry,
        )
        self.model_reloads = Counter(
            "kgdb_model_swaps", "Model reloads, by outcome", ["outcome"], registry=registry
        )
        self.database_ready = Gauge(
            "kgdb_database_ready", "1 while the database is available", registry=registry
        )
