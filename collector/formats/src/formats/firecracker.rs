//! Firecracker's metrics: one object for each flush, whose counters are deltas since the last.

use serde_json::Value;
use tollbook_schemas::{Event, Flag, Kind, Layer};

use super::json::Fields;
use super::{Format, Parsed};

const START: &str = "{\"utc_timestamp_ms\"";

pub(super) struct Firecracker;

impl Format for Firecracker {
    fn name(&self) -> &'static str {
        "firecracker"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Vmm)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec![
            "destinations",
            "which VM it is, unless --run or --run-from-path says",
            "up to a minute of traffic before a VM is killed",
        ]
    }

    fn claims(&self, line: &str) -> bool {
        line.starts_with(START)
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        // A write that failed part way leaves half a flush, and the next one follows on the same line.
        let (lost, whole) = line.split_at(line.rfind(START).filter(|_| line.starts_with(START)).unwrap_or(0));
        let mut fields = Fields::parse(whole)?;
        let flushed = fields.required_time("utc_timestamp_ms", None)?;
        let mut base = Event::new(flushed, Kind::Counter, self.layer());
        (base.end_time, base.run_id) = (Some(flushed), fields.text("id")?);
        let first = out.len();

        // `net` is the sum of the `net_<id>` objects, so only one or the other is counted.
        let devices: Vec<Value> = match fields.take("net") {
            Some(total) => vec![total],
            None => fields
                .0
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, _)| name.starts_with("net_"))
                .map(|(_, it)| it.clone())
                .collect(),
        };
        if !devices.is_empty() {
            let mut event = base.clone();
            for mut device in devices.into_iter().map(Fields) {
                let add = |sum: Option<i64>, more: Option<i64>| {
                    more.map(|more| more.saturating_add(sum.unwrap_or(0))).or(sum)
                };
                event.bytes_out = add(event.bytes_out, device.count("tx_bytes_count")?);
                event.bytes_in = add(event.bytes_in, device.count("rx_bytes_count")?);
            }
            out.push(Parsed::event(event));
        }

        // vsock and the metadata service are two more ways out, which firewall rules on the tap do not see.
        let (sent, received) = (fields.count("vsock.tx_bytes_count")?, fields.count("vsock.rx_bytes_count")?);
        if sent > Some(0) || received > Some(0) {
            let mut event = base.clone();
            (event.protocol, event.bytes_out, event.bytes_in) = (Some("vsock".into()), sent, received);
            out.push(Parsed::event(event));
        }
        if let Some(frames @ 1..) = fields.count::<u64>("mmds.rx_accepted")? {
            // The service's replies are counted in `net` already, and the size of the guest's requests is counted nowhere.
            let mut event = base.clone();
            (event.protocol, event.detail) =
                (Some("mmds".into()), Some(format!("{frames} frames to the metadata service").into()));
            out.push(Parsed::event(event));
        }

        let missed = fields.count::<i64>("logger.missed_metrics_count")?.unwrap_or(0).max((!lost.is_empty()).into());
        if missed > 0 {
            (base.kind, base.dropped) = (Kind::Gap, Some(missed));
            base.detail = Some("Firecracker failed to write a flush, whose counts are lost".into());
            if !lost.is_empty() {
                base.raw = Some(lost.into());
                base.flag(Flag::Cut);
            }
            out.push(Parsed::event(base));
        }
        if out.len() == first {
            out.push(Parsed::Skipped("flushes of a VM with no network device"));
        }
        Ok(())
    }
}
