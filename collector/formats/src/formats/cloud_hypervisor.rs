//! Cloud Hypervisor's `vm.counters`, one reply per line. They are totals, so `normalize` adds the deltas.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use tollbook_schemas::{Kind, Layer, Text};

use super::json::{Fields, has_keys};
use super::{Format, Parsed, common_fields, prefix};
use crate::framing::rewrite;
use crate::parser_state::{ParserState, Totals};

/// The field in which `normalize` puts a line's deltas of bytes out and in.
const DELTA: &str = "tollbook_delta";
/// With more VMs than this in one log, the least recently read is forgotten.
const MAX_VMS: usize = 256;
const MAX_DEVICES: usize = 32;

pub(super) struct Counters {
    pub zone: Option<TimeZone>,
}

/// One reply. The API gives no time and no id, so whoever polls it adds them, beside the devices or around them.
struct Reading {
    time: Option<Timestamp>,
    vm: Text<'static>,
    /// Bytes out and in, by a hash of the device's id.
    devices: BTreeMap<String, [i64; 2]>,
}

impl Format for Counters {
    fn name(&self) -> &'static str {
        "cloud-hypervisor"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Vmm)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec!["destinations", "traffic before a file's first reading and after its last", "traffic over vsock"]
    }

    fn claims(&self, line: &str) -> bool {
        has_keys(line, &["\"tx_frames\"", "\"tx_bytes\""]) || has_keys(line, &["\"write_ops\"", "\"write_bytes\""])
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        let mut fields = self.fields(line)?;
        let delta = fields.object(DELTA);
        let reading = self.reading(fields)?;
        if reading.devices.is_empty() {
            out.push(Parsed::Skipped("readings of a VM with no network device"));
            return Ok(());
        }
        let mut event = common_fields::event(reading.time, Kind::Counter, Layer::Vmm);
        (event.end_time, event.run_id) = (reading.time, reading.vm);
        match delta {
            Some(mut delta) => (event.bytes_out, event.bytes_in) = (delta.count("out")?, delta.count("in")?),
            // An earlier file may have counted any part of these totals.
            None => {
                let [sent, received] = sum(reading.devices.into_values());
                event.detail = Some(format!("a first reading: {sent} bytes out and {received} in so far").into());
            }
        }
        out.push(Parsed::event(event));
        Ok(())
    }

    fn normalize(&self, carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        rewrite(text, crate::MAX_LINE_BYTES, |line| {
            let mut fields = self.fields(prefix::message(line)).ok()?;
            let mut reading = self.reading(Fields(fields.0.clone())).ok()?;
            reading.time = reading.time.or_else(|| prefix::time(line));
            let time = reading.time;
            let [sent, received] = advance(carry, reading)?;
            let object = fields.0.as_object_mut()?;
            object.extend(time.map(|time| ("time".into(), json!(time))));
            object.insert(DELTA.into(), json!({"out": sent, "in": received}));
            Some(fields.0.to_string())
        })
    }
}

impl Counters {
    fn fields(&self, line: &str) -> Result<Fields, String> {
        if self.claims(line) { Fields::parse(line) } else { Err("it has no device's counters".into()) }
    }

    fn reading(&self, mut fields: Fields) -> Result<Reading, String> {
        let time = fields.time(fields.spelling(["time", "timestamp", "ts"]), self.zone.as_ref())?;
        let vm = fields.first_text(&["run_id", "id", "vm"])?;
        let mut counters = fields.object("counters").unwrap_or(fields);
        let mut devices = BTreeMap::new();
        // The operator can choose a device's id, so a network device is recognised by its counters.
        for (id, device) in counters.0.as_object_mut().into_iter().flatten() {
            let mut device = Fields(device.take());
            if let (Some(sent), Some(received)) = (device.count("tx_bytes")?, device.count("rx_bytes")?) {
                devices.insert(hashed(id), [sent, received]);
            }
        }
        if devices.len() > MAX_DEVICES {
            return Err(format!("it has over {MAX_DEVICES} network devices"));
        }
        Ok(Reading { time, vm, devices })
    }
}

/// The bytes since the VM's last reading, if it has had one.
fn advance(carry: &mut ParserState, reading: Reading) -> Option<[i64; 2]> {
    let vm = hashed(reading.vm.as_deref().unwrap_or_default());
    let last = carry.totals.get(&vm);
    let fell = |now: &[i64; 2], then: &[i64; 2]| now[0] < then[0] || now[1] < then[1];
    let deltas = last.map(|last| {
        reading.devices.iter().map(|(id, now)| match last.devices.get(id) {
            Some(then) if !fell(now, then) => [now[0] - then[0], now[1] - then[1]],
            // The device is new, or the VM has restarted.
            _ => *now,
        })
    });
    let delta = deltas.map(sum);
    // A reading out of order would look like a restart, and its bytes are in the later one already.
    let is_stale = |last: &Totals| {
        reading.time.zip(last.time).is_some_and(|(now, then)| now < then)
            && reading.devices.iter().any(|(id, now)| last.devices.get(id).is_some_and(|then| fell(now, then)))
    };
    if last.is_some_and(is_stale) {
        return Some([0, 0]);
    }
    if last.is_none() && carry.totals.len() >= MAX_VMS {
        let oldest = carry.totals.iter().min_by_key(|(_, totals)| totals.time)?.0.clone();
        carry.totals.remove(&oldest);
    }
    carry.totals.insert(vm, Totals { time: reading.time, devices: reading.devices });
    delta
}

fn sum(pairs: impl Iterator<Item = [i64; 2]>) -> [i64; 2] {
    pairs.fold([0, 0], |sum, pair| [sum[0] + pair[0], sum[1] + pair[1]])
}

/// A [`ParserState`] is stored and is not masked, so it holds no text from the log.
fn hashed(id: &str) -> String {
    blake3::hash(id.as_bytes()).to_hex()[..16].to_owned()
}
