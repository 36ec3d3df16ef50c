//! Deduplication: telling a copy of sealed lines from new lines that are merely equal to them. No I/O.
//!
//! Two requests can be logged as equal lines: a log can repeat a burst within one instant, and two proxies can log
//! the same health check at the same seconds. `search` has the thresholds above which a run of equal lines is too
//! long to be such a coincidence, and counts as a copy.

mod search;
mod window;

use std::hash::{BuildHasher, Hasher};

use jiff::Timestamp;
use siphasher::sip::SipHasher13;
use tollbook_schemas::Flag;

pub use search::{SealedLog, Search};
use tollbook_formats::Item;
use tollbook_formats::framing::{Record, records};
use tollbook_formats::value_origins::HAR_MEMBER;
pub use window::Window;

/// Keyed, so that nobody can choose two lines with the same digest, or test a guess at an erased line.
pub type Digest = [u8; 5];

/// A line that became at least one record.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub digest: Digest,
    /// When the line was written, if it has a time.
    pub time: Option<Timestamp>,
    /// A hash of the client and its request, which is equal for every repeat of that request. It is not sealed.
    pub subject: u64,
}

/// Makes a [`Line`] for each line of a text, from the items that a [`tollbook_formats::Reader`] gives for it.
pub struct Digester<'t> {
    /// SipHash, since it is faster than BLAKE3 on input as short as a line.
    keyed: SipHasher13,
    /// Indexed by line number in the text. A record is taken out when it is digested.
    records: Vec<Option<Record<'t>>>,
    is_har: bool,
}

impl<'t> Digester<'t> {
    /// `text` must not have been through [`tollbook_formats::Reader::normalize`], whose result depends on where a copy starts.
    pub fn new(key: &[u8; 32], format: &str, text: &'t [u8]) -> Self {
        let mut by_index = Vec::new();
        for record in records(text) {
            let index = record.index as usize;
            by_index.resize_with(by_index.len().max(index + 1), || None);
            by_index[index] = Some(record);
        }
        let mut format_key = [0; 16];
        blake3::Hasher::new_keyed(key).update(format.as_bytes()).finalize_xof().fill(&mut format_key);
        Self { keyed: SipHasher13::new_with_key(&format_key), records: by_index, is_har: format == "har" }
    }

    /// `None` for a skipped line, and for every item of a line after its first.
    pub fn line(&mut self, index: u64, item: &Item) -> Option<Line> {
        let time = match item {
            Item::Event(event) if event.flags.contains(&Flag::TimeEstimated) => None,
            // A request is logged when it ends, so a log is ordered by end time.
            Item::Event(event) => Some(event.end_time.unwrap_or(event.time)),
            Item::Run(run) => Some(run.time),
            Item::Skipped(_) | Item::Numbered(..) => return None,
        };
        let hasher = foldhash::fast::FixedState::default();
        let subject = match item {
            Item::Event(it) => {
                let destination = (&it.host, &it.dst_ip, &it.path, &it.query);
                hasher.hash_one((&it.src_ip, it.src_port, destination, &it.command, it.pid, it.bytes_out, it.bytes_in))
            }
            Item::Run(run) => hasher.hash_one(&run.run_id),
            Item::Skipped(_) | Item::Numbered(..) => 0,
        };
        let record = self.records.get_mut(index as usize)?.take()?;
        let mut digest = self.keyed;
        digest.write(&time.map_or(-1, Timestamp::as_microsecond).to_be_bytes());
        // An entry is the same one whatever the decoder has learnt from the entries before it.
        match self.is_har.then(|| record.text.rsplit_once(HAR_MEMBER)).flatten() {
            Some((entry, _)) => [entry, "}"].iter().for_each(|part| digest.write(part.as_bytes())),
            None => digest.write(record.text.as_bytes()),
        }
        Some(Line { digest: *digest.finish().to_le_bytes().first_chunk()?, time, subject })
    }
}

/// The number of distinct times in `lines`, up to `most`, and the number of lines that have those times.
fn count_instants<'l>(lines: impl Iterator<Item = &'l Line>, most: usize) -> (usize, usize) {
    let (mut instants, mut taken) = (Vec::with_capacity(most), 0);
    for line in lines {
        match line.time.filter(|time| !instants.contains(time)) {
            Some(_) if instants.len() == most => break,
            time => instants.extend(time),
        }
        taken += 1;
    }
    (instants.len(), taken)
}
