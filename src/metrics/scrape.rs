//! The figures of one scrape, for prometheus-client to encode.

use super::Timings;
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::MetricType,
    registry::Registry,
};
use rackd_model::Time;
use std::{fmt, time::Duration};

/// Names are given in full, as `docs/reference/metrics.md` lists them.
pub struct Scrape<'a>(pub &'a mut Registry);

/// A value in Prometheus's units.
pub trait Figure {
    fn real(self) -> f64;
}

impl Figure for f64 {
    fn real(self) -> f64 {
        self
    }
}

impl Figure for u64 {
    fn real(self) -> f64 {
        self as f64
    }
}

impl Figure for bool {
    fn real(self) -> f64 {
        self.into()
    }
}

impl Figure for Duration {
    fn real(self) -> f64 {
        self.as_secs_f64()
    }
}

impl Figure for Time {
    fn real(self) -> f64 {
        self.since(Self(0)).real()
    }
}

impl Scrape<'_> {
    /// The part of it in which every figure has this label.
    pub fn about(&mut self, key: &'static str, value: String) -> Scrape<'_> {
        Scrape(self.0.sub_registry_with_label((key.into(), value.into())))
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Figure) {
        self.gauges(name, help, [], [([], value)]);
    }

    pub fn counter(&mut self, name: &str, help: &str, value: impl Figure) {
        self.counters(name, help, [], [([], value)]);
    }

    /// Each row has a value for each of the label `keys`.
    pub fn gauges<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        keys: [&'static str; N],
        rows: impl IntoIterator<Item = ([String; N], impl Figure)>,
    ) {
        let series = Series::new(MetricType::Gauge, keys, rows);
        self.0.register(name, help, series);
    }

    pub fn counters<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        keys: [&'static str; N],
        rows: impl IntoIterator<Item = ([String; N], impl Figure)>,
    ) {
        let series = Series::new(MetricType::Counter, keys, rows);
        // The encoder adds it again.
        self.0
            .register(name.trim_end_matches("_total"), help, series);
    }

    /// Counters with the label `outcome`.
    pub fn outcomes(
        &mut self,
        name: &str,
        help: &str,
        counts: impl Iterator<Item = (&'static str, u64)>,
    ) {
        let rows = counts.map(|(word, count)| ([word.to_owned()], count));
        self.counters(name, help, ["outcome"], rows);
    }

    pub fn timings(&mut self, name: &str, help: &str, timings: &Timings) {
        let (sum, buckets) = timings.read();
        self.0.register(name, help, Histogram { sum, buckets });
    }
}

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Series {
    kind: MetricType,
    rows: Vec<(Labels, f64)>,
}

impl Series {
    fn new<const N: usize>(
        kind: MetricType,
        keys: [&'static str; N],
        rows: impl IntoIterator<Item = ([String; N], impl Figure)>,
    ) -> Self {
        let rows = rows.into_iter();
        let rows = rows.map(|(labels, it)| (keys.into_iter().zip(labels).collect(), it.real()));
        Self {
            kind,
            rows: rows.collect(),
        }
    }
}

impl EncodeMetric for Series {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        self.rows.iter().try_for_each(|(labels, value)| {
            let mut row = encoder.encode_family(labels)?;
            match self.kind {
                MetricType::Counter => row.encode_counter::<NoLabelSet, _, f64>(value, None),
                _ => row.encode_gauge(value),
            }
        })
    }

    fn metric_type(&self) -> MetricType {
        self.kind
    }

    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

#[derive(Debug)]
struct Histogram {
    sum: f64,
    buckets: Vec<(f64, u64)>,
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let count = self.buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.sum, count, &self.buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
