"""Prometheus metrics, read from the server's status at each scrape."""

from collections.abc import Iterator

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from graphfeed_protos.errors import UsageError
from graphfeed_protos.text import printable

from .core import Core


def serve_metrics(core: Core, where: str) -> None:
    host, _, port = where.rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise UsageError(f"--metrics {where}: write it as HOST:PORT, such as 127.0.0.1:9400.")
    registry = prometheus_client.CollectorRegistry()
    registry.register(_Collector(core))
    prometheus_client.ProcessCollector(registry=registry)
    try:
        prometheus_client.start_http_server(int(port), host.strip("[]") or "127.0.0.1", registry)
    except OSError as error:
        raise UsageError(f"--metrics {where}: {error.strerror or error}. Choose another host or port.") from None


class _Collector:
    def __init__(self, core: Core) -> None:
        self._core = core

    def collect(self) -> Iterator[Metric]:
        status = self._core.status()
        for name, text, value in (
            ("ready", "1 once every dataset is loaded", status.state == "ready"),
            ("load_read_bytes", "Read so far of the dataset that is loading", status.progress.bytes_read),
            ("load_size_bytes", "The size of its files", status.progress.bytes_total),
            ("streams", "Open streams", len(status.streams)),
            ("ring_bytes", "Memory set aside for the streams' batches", status.ring_bytes),
        ):
            yield GaugeMetricFamily(f"graphfeed_{name}", text, float(value))

        by_dataset = {(each.name,): each for each in status.datasets}
        by_stream = {(each.dataset, str(each.id), str(each.rank)): each for each in status.streams}
        batches, sizes = self._core.streams.totals()
        dataset, stream = ["dataset"], ["dataset", "stream", "rank"]
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        for kind, name, text, labels, values in (
            (
                gauge,
                "dataset_samples",
                "Samples held",
                dataset,
                {k: d.num_samples for k, d in by_dataset.items()},
            ),
            (
                gauge,
                "dataset_bytes",
                "The dataset's size",
                dataset,
                {k: d.bytes for k, d in by_dataset.items()},
            ),
            (counter, "batches", "Batches sent", dataset, {k: batches[k[0]] for k in by_dataset}),
            (counter, "batch_bytes", "Their bytes", dataset, {k: sizes[k[0]] for k in by_dataset}),
            (counter, "stream_batches", "Batches sent", stream, {k: s.batches for k, s in by_stream.items()}),
            (
                gauge,
                "stream_waiting_for_server",
                "1 while the server is what holds the trainer back",
                stream,
                {k: s.waiting_for == "server" for k, s in by_stream.items()},
            ),
            (
                counter,
                "refusals",
                "Requests refused at a limit",
                ["limit"],
                {(limit,): count for limit, count in self._core.streams.refusals.copy().items()},
            ),
        ):
            family = kind(f"graphfeed_{name}", text, labels=labels)
            for key, value in values.items():
                family.add_metric(list(map(printable, key)), float(value))
            yield family
