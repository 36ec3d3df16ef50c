//! `baseline` over rows that come a stretch of time at a time. The results are those of one window over all the rows.

use arrow::array::{ArrayRef, StringViewArray};
use arrow::compute::cast;
use arrow::row::{RowConverter, SortField};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use siphasher::sip128::SipHasher13;

use super::argument_types;
use super::peers::{Arguments, Comparison, PackedPeers, Peer, Peers};

/// The rows that one call of `baseline` has seen.
///
/// There can be a partition for every host that was ever contacted, so each stays encoded until a row needs it. These bytes
/// are each partition's [`Key`] and encoded [`Partition`], in order of the keys.
#[derive(Default)]
pub struct PeerHistory(Vec<u8>);

/// The hash of a partition's values.
type Key = [u8; 16];

/// A row's time, its batch, and its number in that.
type Place = (i64, u32, u32);

#[derive(Default, Serialize, Deserialize)]
struct Partition {
    /// The rows that no later batch can come before.
    settled: PackedPeers,
    /// The rows after those, in order.
    recent: Box<[(i64, Box<str>, Peer)]>,
}

/// A batch of rows, with their places in the window.
pub struct Placed {
    pub arguments: Vec<ArrayRef>,
    pub partition: Vec<ArrayRef>,
    /// Rows are in order of these, and then of `ties`.
    pub times: Vec<i64>,
    pub ties: StringViewArray,
}

/// Which rows a history keeps for the next batches.
#[derive(Clone, Copy)]
pub struct Remember {
    /// The next batches have no row before this time.
    pub settled_before: i64,
    /// They have every row from this time on, so those are not kept.
    pub before: i64,
}

impl PeerHistory {
    /// Gives the value of `baseline` for each batch. A row that was given before is replaced.
    pub fn compare(&mut self, batches: &[Placed], remember: Remember) -> Result<Vec<ArrayRef>> {
        let arguments = batches.iter().map(Placed::typed_arguments).collect::<Result<Vec<_>>>()?;
        let mut results: Vec<_> = batches.iter().map(|batch| vec![Comparison::default(); batch.times.len()]).collect();
        let tie = |(_, batch, row): &Place| batches[*batch as usize].ties.value(*row as usize);
        let (mut unread, mut written) = (&self.0[..], Vec::with_capacity(self.0.len()));
        for (key, mut rows) in partitions(batches)? {
            rows.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| tie(a).cmp(tie(b))));
            let partition = advance_to(key, &mut unread, &mut written).map_err(unsound)?;
            let mut earlier = partition.recent.into_vec().into_iter().peekable();
            let mut next =
                NextPartition { peers: (&partition.settled).into(), settled: None, recent: Vec::new(), remember };
            for place @ (time, batch, row) in &rows {
                while let Some((own_time, own_tie, peer)) =
                    earlier.next_if(|(own_time, own_tie, _)| (*own_time, &**own_tie) <= (*time, tie(place)))
                {
                    if (own_time, &*own_tie) != (*time, tie(place)) {
                        next.add(own_time, &own_tie, peer);
                    }
                }
                let (comparison, peer) = next.peers.compare(&arguments[*batch as usize], *row as usize);
                results[*batch as usize][*row as usize] = comparison;
                next.add(*time, tie(place), peer);
            }
            earlier.for_each(|(time, tie, peer)| next.add(time, &tie, peer));
            let settled = next.settled.unwrap_or_else(|| next.peers.packed());
            let encoded = postcard::to_stdvec(&Partition { settled, recent: next.recent.into() }).map_err(unsound)?;
            written = postcard::to_extend(&(key, encoded), written).map_err(unsound)?;
        }
        written.extend_from_slice(unread);
        written.shrink_to_fit();
        self.0 = written;
        Ok(results.into_iter().map(|rows| Comparison::array(&rows)).collect())
    }
}

/// As bytes, which are copied at once, where a derived implementation would visit each.
impl Serialize for PeerHistory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for PeerHistory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.to_vec()))
    }
}

/// Copies the entries before `key` from `unread` to `written`, and takes out that key's partition.
fn advance_to(key: Key, unread: &mut &[u8], written: &mut Vec<u8>) -> postcard::Result<Partition> {
    while let Some((own_key, rest)) = unread.split_first_chunk().filter(|(own_key, _)| **own_key <= key) {
        let (encoded, rest): (&[u8], _) = postcard::take_from_bytes(rest)?;
        let entry = &unread[..unread.len() - rest.len()];
        *unread = rest;
        if *own_key == key {
            return postcard::from_bytes(encoded);
        }
        written.extend_from_slice(entry);
    }
    Ok(Partition::default())
}

fn unsound(cause: postcard::Error) -> DataFusionError {
    internal_datafusion_err!("the history of a baseline is unsound: {cause}")
}

/// Walks through a partition's rows, and notes what is to be remembered of them.
struct NextPartition {
    peers: Peers,
    settled: Option<PackedPeers>,
    recent: Vec<(i64, Box<str>, Peer)>,
    remember: Remember,
}

impl NextPartition {
    fn add(&mut self, time: i64, tie: &str, peer: Peer) {
        if time >= self.remember.settled_before {
            self.settled.get_or_insert_with(|| self.peers.packed());
            self.recent.extend((time < self.remember.before).then(|| (time, tie.into(), peer)));
        }
        self.peers.add(peer);
    }
}

impl Placed {
    fn typed_arguments(&self) -> Result<Arguments> {
        let typed = self.arguments.iter().zip(argument_types(self.arguments.len())?);
        Ok(Arguments::new(&typed.map(|(it, kind)| cast(it, &kind)).collect::<Result<Vec<_>, _>>()?))
    }
}

/// The rows of each partition, in order of the keys.
fn partitions(batches: &[Placed]) -> Result<Vec<(Key, Vec<Place>)>> {
    let mut by_values = foldhash::HashMap::<Box<[u8]>, Vec<Place>>::default();
    for (number, batch) in (0..).zip(batches) {
        let fields = batch.partition.iter().map(|column| SortField::new(column.data_type().clone()));
        let encoded = RowConverter::new(fields.collect())?.convert_columns(&batch.partition)?;
        let mut encoded = encoded.iter();
        for (row, time) in (0..).zip(&batch.times) {
            let values = encoded.next().map_or(&[][..], |row| row.data());
            match by_values.get_mut(values) {
                Some(places) => places.push((*time, number, row)),
                None => drop(by_values.insert(values.into(), vec![(*time, number, row)])),
            }
        }
    }
    let keyed = by_values.into_iter().map(|(values, places)| (SipHasher13::new().hash(&values).as_bytes(), places));
    let mut partitions = Vec::from_iter(keyed);
    partitions.sort_unstable_by_key(|(key, _)| *key);
    Ok(partitions)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Array, BooleanArray, Float64Array, Int64Array};

    use super::*;

    /// Three partitions, in which a long stretch of rows is far larger than the rest.
    fn placed(times: &[i64]) -> Placed {
        let value = |time: &i64| (time * 7919 % 101) as f64 * if (1800..1900).contains(time) { 1e4 } else { 1.0 };
        let constant = |number: f64| Arc::new(Float64Array::from(vec![number; times.len()])) as ArrayRef;
        let names = |of: i64| times.iter().map(|time| Some((time % of).to_string())).collect::<StringViewArray>();
        let votes: BooleanArray = times.iter().map(|time| (time % 11 == 0).then_some(false)).collect();
        let values = Float64Array::from_iter_values(times.iter().map(value));
        Placed {
            arguments: vec![Arc::new(values), Arc::new(votes), Arc::new(names(7)), constant(6.0), constant(1.0)],
            partition: vec![Arc::new(Int64Array::from_iter_values(times.iter().map(|time| time % 3)))],
            times: times.to_vec(),
            ties: names(2),
        }
    }

    #[test]
    fn overlapping_stretches_of_time_give_the_results_of_one() {
        let all = Remember { settled_before: i64::MIN, before: i64::MIN };
        let whole = PeerHistory::default().compare(&[placed(&Vec::from_iter(0..2400))], all).unwrap().remove(0);
        let mut history = PeerHistory::default();
        for start in (0..2400).step_by(130) {
            // Every fourth of the 40 rows before the stretch comes again, and the 20 after it come early.
            let again = (start - 40..start).step_by(4).filter(|time| *time >= 0);
            let times: Vec<i64> = again.chain(start..(start + 150).min(2400)).collect();
            let remember = Remember { settled_before: start + 90, before: start + 130 };
            let part = history.compare(&[placed(&times)], remember).unwrap().remove(0);
            for (row, time) in times.iter().enumerate() {
                assert_eq!(part.slice(row, 1).to_data(), whole.slice(*time as usize, 1).to_data(), "at {time}");
            }
        }
    }
}
