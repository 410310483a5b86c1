"""What `/metrics` tells Prometheus. No label holds anything that a client chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.seconds = Histogram("afra_call_seconds", "Time to answer", ["call"], registry=registry, buckets=_SECONDS)
        self.errors = Counter("afra_errors", "Calls that failed", ["call", "status"], registry=registry)
        self.events = Counter("afra_events", "Events taken in", registry=registry)
        self.ids = Counter("afra_ids", "Users asked for, and items in events", ["kind"], registry=registry)
        self.unknown_ids = Counter("afra_unknown_ids", "Those of them not known", ["kind"], registry=registry)
        self.degraded = Counter("afra_degraded_lists", "Lists made while the store was down", registry=registry)
        self.store_up = Gauge("afra_store_up", "Whether the store answers", registry=registry)
        self.handover_age = Gauge(
            "afra_handover_age_seconds", "Since the journal was last handed over or found done", registry=registry
        )
        self.model_version = Gauge("afra_model_version", "The served version", ["model"], registry=registry)
        self.model_age = Gauge("afra_model_age_seconds", "Since it was trained", ["model"], registry=registry)
        self.data_age = Gauge("afra_data_age_seconds", "Since the last event it learned", ["model"], registry=registry)

    def count_ids(self, kind: str, total: int, unknown: int) -> None:
        self.ids.labels(kind).inc(total)
        self.unknown_ids.labels(kind).inc(unknown)
