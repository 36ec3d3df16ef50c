//! A limit on what peers may hold, such as connections or bytes of memory.
//!
//! While there is enough, a peer may be as slow as it likes. Once there is not, the peer with the most lag is evicted.
//! Lag grows while the server waits for the peer, and shrinks with each byte that the peer sends or takes. A peer for
//! which the server is working is never evicted.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

/// A peer that keeps up this rate gathers no lag.
const MIN_BYTES_PER_SECOND: f64 = 256.0 * 1024.0;
/// A peer with less lag is not evicted, so a new one has time for its round trips.
const GRACE: Duration = Duration::from_millis(500);
/// How long [`Share::take`] waits for another peer's grace period to end.
const MAX_WAIT: Duration = GRACE.saturating_mul(2);

/// A fixed number of units, shared among peers.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

/// One peer's part of a pool. It is given back when the last clone is dropped.
#[derive(Clone)]
pub struct Share(Arc<Member>);

/// The peer lost its share to another.
#[derive(Debug)]
pub struct Evicted;

struct Inner {
    state: Mutex<State>,
    released: Notify,
}

struct State {
    free: usize,
    next_id: u64,
    peers: HashMap<u64, Peer>,
}

struct Member {
    pool: Arc<Inner>,
    id: u64,
    is_evicted: watch::Receiver<bool>,
}

struct Peer {
    held: usize,
    /// The lag so far, without the current wait.
    lag: Duration,
    waiting_since: Option<Instant>,
    is_established: bool,
    evict: watch::Sender<bool>,
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        let state = State { free: capacity, next_id: 0, peers: HashMap::new() };
        Self(Arc::new(Inner { state: Mutex::new(state), released: Notify::new() }))
    }

    /// A share that holds nothing yet.
    pub fn join(&self) -> Share {
        let (evict, is_evicted) = watch::channel(false);
        let mut state = locked(&self.0.state);
        let id = state.next_id;
        state.next_id += 1;
        state
            .peers
            .insert(id, Peer { held: 0, lag: Duration::ZERO, waiting_since: None, is_established: false, evict });
        Share(Arc::new(Member { pool: self.0.clone(), id, is_evicted }))
    }

    /// A share of one unit for a new connection. `None` if the pool is full and no peer is slow enough to evict.
    pub async fn admit(&self) -> Option<Share> {
        let share = self.join();
        share.take(1).await.then(|| share.start_waiting()).map(|()| share)
    }
}

impl Share {
    /// Adds to the share, evicting slow peers if need be. False if there is no room even so.
    pub async fn take(&self, units: usize) -> bool {
        let Member { pool, id, .. } = &*self.0;
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            let (released, now) = (pool.released.notified(), Instant::now());
            let retry = {
                let mut state = locked(&pool.state);
                while state.free < units
                    && let Some(slowest) = state.slowest(now, now < deadline)
                {
                    state.remove(slowest).inspect(|peer| _ = peer.evict.send(true));
                }
                if state.free >= units {
                    let is_member = state.peers.get_mut(id).map(|peer| peer.held += units).is_some();
                    state.free -= if is_member { units } else { 0 };
                    return is_member;
                }
                let graces = state.waiting().filter_map(|(_, peer)| GRACE.checked_sub(peer.lag_at(now)));
                match graces.min() {
                    Some(shortest) if now < deadline => deadline.min(now + shortest),
                    None if now < deadline && state.waiting().next().is_some() => deadline,
                    _ => return false,
                }
            };
            drop(tokio::time::timeout_at(retry, released).await);
        }
    }

    /// Awaits something that depends on the peer, and counts the time as its lag.
    pub async fn wait_for_peer<T>(&self, event: impl Future<Output = T>) -> Result<T, Evicted> {
        self.start_waiting();
        let outcome = self.unless_evicted(event).await;
        self.stop_waiting();
        outcome
    }

    /// Awaits `work`, or fails if the peer is evicted first.
    pub async fn unless_evicted<T>(&self, work: impl Future<Output = T>) -> Result<T, Evicted> {
        let mut is_evicted = self.0.is_evicted.clone();
        tokio::select! {
            biased;
            _ = is_evicted.wait_for(|is_evicted| *is_evicted) => Err(Evicted),
            done = work => Ok(done),
        }
    }

    /// From now until [`Self::stop_waiting`], time counts as the peer's lag.
    pub fn start_waiting(&self) {
        self.update(|peer, now| _ = peer.waiting_since.get_or_insert(now));
    }

    pub fn stop_waiting(&self) {
        self.update(|peer, now| {
            peer.lag = peer.lag_at(now);
            peer.waiting_since = None;
        });
    }

    /// The peer has sent or taken this many bytes.
    pub fn credit(&self, bytes: usize) {
        self.reduce_lag(Duration::from_secs_f64(bytes as f64 / MIN_BYTES_PER_SECOND));
    }

    /// The peer has completed a message, and starts the next with no lag.
    pub fn clear_lag(&self) {
        self.reduce_lag(Duration::MAX);
    }

    /// As [`Self::clear_lag`], but leaves some lag, so that a trickle of cheap messages cannot hold a connection for ever.
    pub fn cap_lag(&self) {
        self.update(|peer, _| peer.lag = peer.lag.min(GRACE));
    }

    /// An established peer has started to deliver something, and is evicted only after those that have not.
    pub fn set_established(&self, is_established: bool) {
        self.update(|peer, _| peer.is_established = is_established);
    }

    fn reduce_lag(&self, by: Duration) {
        self.update(|peer, now| {
            peer.lag = peer.lag_at(now).saturating_sub(by);
            peer.waiting_since = peer.waiting_since.and(Some(now));
        });
    }

    fn update(&self, change: impl FnOnce(&mut Peer, Instant)) {
        if let Some(peer) = locked(&self.0.pool.state).peers.get_mut(&self.0.id) {
            change(peer, Instant::now());
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        locked(&self.pool.state).remove(self.id);
        self.pool.released.notify_waiters();
    }
}

impl State {
    fn waiting(&self) -> impl Iterator<Item = (&u64, &Peer)> {
        self.peers.iter().filter(|(_, peer)| peer.held > 0 && peer.waiting_since.is_some())
    }

    /// The peer to evict now. If the caller `can_wait` and most peers are new, established ones are spared until the new
    /// ones' grace ends. With only a few new peers they are not, or each admission would wait for the one before.
    fn slowest(&self, now: Instant, can_wait: bool) -> Option<u64> {
        let overdue = self.waiting().filter(|(_, peer)| peer.lag_at(now) >= GRACE);
        let (id, peer) = overdue.max_by_key(|(_, peer)| (!peer.is_established, peer.lag_at(now)))?;
        let unproven = self.waiting().filter(|(_, peer)| !peer.is_established).count();
        let is_spared = peer.is_established && can_wait && 2 * unproven >= self.waiting().count();
        (!is_spared).then_some(*id)
    }

    fn remove(&mut self, id: u64) -> Option<Peer> {
        self.peers.remove(&id).inspect(|peer| self.free += peer.held)
    }
}

impl Peer {
    fn lag_at(&self, now: Instant) -> Duration {
        self.lag + self.waiting_since.map_or(Duration::ZERO, |since| now - since)
    }
}

fn locked(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn admitted(pool: &Pool, lag_seconds: u64) -> Share {
        let share = pool.admit().await.unwrap();
        share.update(|peer, _| peer.lag = Duration::from_secs(lag_seconds));
        share
    }

    fn is_evicted(share: &Share) -> bool {
        *share.0.is_evicted.borrow()
    }

    #[tokio::test]
    async fn nobody_gives_way_while_there_is_room_and_then_the_one_with_the_most_lag_does() {
        let pool = Pool::new(3);
        let peers = [admitted(&pool, 100).await, admitted(&pool, 300).await, admitted(&pool, 200).await];
        assert_eq!(peers.each_ref().map(is_evicted), [false; 3]);
        peers[1].credit(250 * MIN_BYTES_PER_SECOND as usize);
        peers[2].credit(10);
        let _new = pool.admit().await.unwrap();
        assert_eq!(peers.each_ref().map(is_evicted), [false, false, true]);
        assert!(peers[2].wait_for_peer(async {}).await.is_err());
    }

    #[tokio::test]
    async fn a_peer_that_the_server_is_working_for_never_gives_way() {
        let pool = Pool::new(1);
        let served = admitted(&pool, 100).await;
        served.stop_waiting();
        assert!(pool.admit().await.is_none() && !is_evicted(&served));
        drop(served);
        assert!(pool.admit().await.is_some());
    }

    #[tokio::test]
    async fn a_flood_of_new_peers_evicts_its_own_before_an_established_one() {
        let pool = Pool::new(3);
        let established = admitted(&pool, 100).await;
        established.set_established(true);
        let flood = [admitted(&pool, 0).await, admitted(&pool, 0).await, admitted(&pool, 0).await];
        assert!(!is_evicted(&established) && is_evicted(&flood[0]));
    }

    #[tokio::test]
    async fn only_as_many_give_way_as_the_units_asked_for_need() {
        let pool = Pool::new(3);
        let peers = [admitted(&pool, 300).await, admitted(&pool, 200).await, admitted(&pool, 100).await];
        let large = pool.join();
        assert!(large.take(2).await);
        assert_eq!(peers.each_ref().map(is_evicted), [true, true, false]);
        drop((peers, large));
        assert_eq!(locked(&pool.0.state).free, 3);
    }
}
