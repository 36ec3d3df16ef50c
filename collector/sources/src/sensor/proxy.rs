//! The recording proxy as a source. It is read as a sensor is, except that it loses nothing: when its events are not
//! taken, its clients wait.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use tollbook_config::{Address, ConfigFile, SecretSetting};
use tollbook_proxy::{FleetKey, FleetProxy, FleetSettings, PrivateDestination};
use tollbook_schemas::{Event, HostPattern};
use tollbook_sensors::Sensor;

use crate::source::Shared;

const QUEUED_EVENTS: usize = 1024;

/// The keys of a `[[source]]` that has `proxy`.
#[derive(Clone, Debug)]
pub(crate) struct ProxySettings {
    pub listen: SocketAddr,
    /// Its URL may hold a password.
    next_proxy: Option<SecretSetting>,
    allow_private: Vec<PrivateDestination>,
    tunnel: Vec<HostPattern>,
}

pub(super) struct ProxySensor {
    /// Dropped first, so that the proxy cannot wait for room in it.
    events: Receiver<Event<'static>>,
    proxy: Option<FleetProxy>,
}

impl ProxySettings {
    /// `None` for a source of another kind.
    pub(crate) fn new(
        listen: Option<Address>,
        next_proxy: Option<SecretSetting>,
        allow_private: Vec<PrivateDestination>,
        tunnel: Vec<HostPattern>,
    ) -> Result<Option<Self>, &'static str> {
        match listen {
            Some(_) if next_proxy.is_some() && !allow_private.is_empty() => {
                Err("`next_proxy` decides what may be reached, so `allow_private` cannot go with it")
            }
            Some(Address(listen)) => Ok(Some(Self { listen, next_proxy, allow_private, tunnel })),
            None if next_proxy.is_none() && allow_private.is_empty() && tunnel.is_empty() => Ok(None),
            None => Err("`next_proxy`, `allow_private` and `tunnel` go with `proxy`"),
        }
    }

    pub(super) fn start(&self, shared: &Arc<Shared>, file: &ConfigFile) -> Result<ProxySensor> {
        let Self { listen, next_proxy, allow_private, tunnel } = self.clone();
        let next_proxy = next_proxy.map(|url| url.resolved(file).read()).transpose().context("`next_proxy`")?;
        let (key, shared) = (FleetKey::open(shared.keys.root())?, shared.clone());
        let settings = FleetSettings {
            listen,
            key,
            next_proxy,
            allow_private,
            tunnelled: tunnel,
            variables: std::env::vars_os().collect(),
            scanner: Arc::new(move || shared.scanner()),
        };
        let (sender, events) = crossbeam_channel::bounded(QUEUED_EVENTS);
        let proxy = FleetProxy::start(settings, move |event| drop(sender.send(event)))?;
        tracing::info!(proxy = %proxy.address(), "listening");
        Ok(ProxySensor { events, proxy: Some(proxy) })
    }
}

impl Sensor for ProxySensor {
    fn poll(&mut self, timeout: Duration, seen: &mut Vec<Event<'static>>) -> tollbook_sensors::Result<()> {
        seen.extend(self.events.recv_timeout(timeout).into_iter().chain(self.events.try_iter().take(QUEUED_EVENTS)));
        Ok(())
    }

    fn finish(&mut self, seen: &mut Vec<Event<'static>>) -> tollbook_sensors::Result<()> {
        let proxy = self.proxy.take();
        std::thread::scope(|scope| {
            scope.spawn(|| drop(proxy));
            seen.extend(&self.events);
        });
        Ok(())
    }
}
